"""100 sealed, signed and judged runs on bubblewrap, against their bare processes.

The bare side starts the same interpreter on the host, twice for each case and as many at once.
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks import trivial
from benchmarks.timing import PROCESSORS, cost_of_call, in_turns, print_times
from benchmarks.trivial import COMMAND, SIZE, TrivialSuite

set_up = trivial.set_up


def bare_process(suite):
    variables = {"PYTHONDONTWRITEBYTECODE": "1", "LANG": "C.UTF-8"}
    return lambda: subprocess.run([suite.python, *COMMAND[1:]], env=variables, check=True)


def twice_for_each(start, at_once=PROCESSORS):
    with ThreadPoolExecutor(at_once) as pool:
        return cost_of_call(lambda: list(pool.map(lambda _: (start(), start()), range(SIZE))))


def main(folder):
    suite = TrivialSuite(folder)
    suite.warm_up("bubblewrap")
    sealed, bare = in_turns(lambda: suite.run("bubblewrap"), lambda: twice_for_each(bare_process(suite)))
    print_times(f"{SIZE} cases on bubblewrap / bare", sealed, bare)
