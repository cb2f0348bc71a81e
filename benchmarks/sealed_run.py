"""100 sealed, signed and judged runs on each sandbox, against their bare processes.

The bare side starts the same interpreter twice for each case, as many at once: on the host for bubblewrap,
and by plain Engine API calls for Docker.
"""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import docker

from benchmarks.timing import PROCESSORS, cost_of_call, in_turns, print_ratio
from benchmarks.trivial import COMMAND, TrivialSuite


def bare_process(suite):
    variables = {"PYTHONDONTWRITEBYTECODE": "1", "LANG": "C.UTF-8"}
    return lambda: subprocess.run([suite.python, *COMMAND[1:]], env=variables, check=True)


def bare_container(suite):
    api = docker.from_env().api

    def start():
        settings = api.create_host_config(network_mode="none", log_config={"Type": "none"})
        container = api.create_container(suite.image, COMMAND, network_disabled=True, host_config=settings)
        api.start(container)
        status = api.wait(container)["StatusCode"]
        api.remove_container(container)
        if status:
            raise RuntimeError(f"The bare container exited with {status}.")

    return start


def twice_for_each(suite, start):
    with ThreadPoolExecutor(PROCESSORS) as pool:
        return cost_of_call(lambda: list(pool.map(lambda _: (start(), start()), range(suite.size))))


def compare(suite, sandbox, bare):
    suite.warm_up(sandbox)
    sides = functools.partial(suite.run, sandbox), functools.partial(twice_for_each, suite, bare(suite))
    sealed, plain = in_turns(*sides)
    print_ratio(f"{suite.size} cases on {sandbox} / bare", sealed.seconds, plain.seconds)


def main(folder):
    suite = TrivialSuite(folder, 100)
    compare(suite, "bubblewrap", bare_process)
    compare(suite, "docker", bare_container)
