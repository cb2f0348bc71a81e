import contextlib
import sys
import threading

import pytest

from ambit_replay.runs.ray.node_pool import NodePool
from ambit_replay.runs.ray.nodes import Node
from ambit_replay.runtime import JobInterrupted
from tests.support.cases import candidate_flags, write_case


def nodes_of(*capacities):
    return [Node(str(number), capacity, None, None) for number, capacity in enumerate(capacities)]


def test_attempts_are_spread_up_to_each_capacity_and_then_wait():
    nodes, stop = nodes_of(1, 3), threading.Event()
    node_pool = NodePool(nodes, stop)
    with contextlib.ExitStack() as held:
        assert [held.enter_context(node_pool.place((), None)).name for _ in range(4)] == ["0", "1", "1", "1"]
        threading.Timer(0.01, stop.set).start()
        with pytest.raises(JobInterrupted):
            held.enter_context(node_pool.place((), None))


def test_a_retry_goes_elsewhere_while_there_is_anywhere_else():
    first, second = nodes = nodes_of(1, 1)
    node_pool = NodePool(nodes, threading.Event())

    def chosen(never=(), rather_not=None):
        with node_pool.place(never, rather_not) as node:
            return node

    assert (chosen(), chosen(rather_not=first), chosen(never=[first])) == (first, second, second)
    second.lost = True
    assert (chosen(rather_not=first), chosen(never=[first])) == (first, None)


@pytest.mark.parametrize(
    ("flags", "message"), [([], "a cluster that is running"), (["--max-cost", 1], "--budget model_cost")]
)
def test_what_a_cluster_cannot_do_is_refused_before_ray_is_started(
    author, tmp_path, monkeypatch, flags, message
):
    monkeypatch.setitem(sys.modules, "ray", None)
    run = ["run", write_case(tmp_path / "case"), *candidate_flags(tmp_path, {"idle": "true"})]
    assert message in author(*run, "-o", tmp_path / "result", "--ray", "local", *flags, code=2).err
    assert not (tmp_path / "result").exists()
