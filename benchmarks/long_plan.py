"""The cost of each run in a plan of 10,000, against one of 1,000."""

from benchmarks.timing import print_ratio
from benchmarks.trivial import TrivialSuite


def main(folder):
    suite = TrivialSuite(folder, 100)
    suite.warm_up("bubblewrap")
    short, long = (suite.run("bubblewrap", "--repeat", repeats) for repeats in (10, 100))
    print_ratio("A run: in a plan of 10,000 / of 1,000", long.seconds / 10, short.seconds, "ms")
    print_ratio("Peak memory: a plan of 10,000 / of 1,000", long.megabytes, short.megabytes, "MB")
