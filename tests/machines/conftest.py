import pytest


@pytest.fixture(scope="session", autouse=True)
def _only_where_machines_work(machines_work):
    pass
