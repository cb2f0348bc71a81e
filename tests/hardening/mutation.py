"""What `scripts/mutate` runs. Each mutant lives in a fork, and meets only the tests that reach its lines."""

import gc
import os
import resource
import shutil
import signal
import sys
import time
import tomllib
import types
from collections import Counter, defaultdict
from itertools import chain, zip_longest
from pathlib import Path

import pytest

from tests.hardening.mutants import mutants_of

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1] / "ambit_replay"
SETTINGS = tomllib.loads((HERE / "mutation.toml").read_text())
EXCUSED = {name for group in SETTINGS["excused"] for name in group["mutants"]}
MAX_TEST_SECONDS, MAX_MEMORY = 3, 4 * 2**30
_KILLED = 10


class Mutation:
    """A pytest plug-in that takes over the running of the tests."""

    def __init__(self, modules, scratch):
        self.modules, self.scratch = modules, scratch
        self.outcomes = {}
        self._events, self._seconds = defaultdict(lambda: defaultdict(set)), {}
        self._in_fork = False

    def pytest_runtest_makereport(self, call):
        if self._in_fork and call.excinfo:
            os._exit(_KILLED)

    def pytest_runtestloop(self, session):
        for test in session.items:
            self._trace(test)
        if session.testsfailed:
            return True
        functions = [each for each in gc.get_objects() if type(each) is types.FunctionType]
        self._caches = [each for each in gc.get_objects() if type(each).__name__ == "_lru_cache_wrapper"]
        gc.freeze()
        # Or else a test that cannot be run twice would seem to kill all that it reaches.
        assert self._in_a_fork(session.items) == "survived", "the tests fail in a fork with no mutant"
        for module in self.modules:
            self._try_module(module, functions)
        return True

    def _try_module(self, module, functions):
        path, choice = str(PACKAGE / module), SETTINGS["modules"][module]
        own = {each.__code__.co_qualname: each for each in functions if each.__code__.co_filename == path}
        for mutant in mutants_of(Path(path), lambda name: _is_chosen(name, choice)):
            name, outcome = f"{module} {mutant.function}: {mutant.change}", "excused"
            if name not in EXCUSED:
                outcome = self._in_a_fork(self._tests_for(path, mutant), own[mutant.function], mutant.code)
            self.outcomes[name] = outcome
            if outcome == "survived":
                print(f"\nSurvived at line {mutant.lines.start}: {name}", end="")
        counts = Counter(outcome for name, outcome in self.outcomes.items() if name.startswith(module))
        print(f"\n{module}: {dict(counts)}", end="", flush=True)

    def _run(self, test):
        # The session's fixtures are kept for a next test, and this one's own are not.
        test.ihook.pytest_runtest_protocol(item=test, nextitem=test.session)

    def _trace(self, test):
        paths = {str(PACKAGE / module) for module in self.modules}

        def note(frame, event, _argument):
            if frame.f_code.co_filename not in paths:
                return None
            self._events[frame.f_code.co_filename][test].add((frame.f_lineno, event == "exception"))
            return note

        started = time.process_time()
        sys.settrace(note)
        self._run(test)
        sys.settrace(None)
        self._seconds[test] = time.process_time() - started
        self._clean()

    def _tests_for(self, path, mutant):
        """In turn, one of each group that takes its own way through the function, to find a killer early."""
        ways = defaultdict(list)
        for test, events in self._events[path].items():
            way = frozenset(each for each in events if each[0] in mutant.function_lines)
            if any(line in mutant.lines for line, _ in way):
                ways[way].append(test)
        groups = [sorted(tests, key=self._seconds.get) for tests in sorted(ways.values(), key=len)]
        return list(filter(None, chain(*zip_longest(*groups))))

    def _in_a_fork(self, tests, function=None, code=None):
        if (child := os.fork()) == 0:
            try:
                self._be_the_fork(tests, function, code)
                os._exit(0)
            finally:
                os._exit(1)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self._clean()
        return "hung or crashed" if ending < 0 else {0: "survived", _KILLED: "killed"}[ending]

    def _be_the_fork(self, tests, function, code):
        self._in_fork = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
        if function:
            function.__code__ = code
            for cache in (each for each in self._caches if getattr(each, "__wrapped__", None) is function):
                cache.cache_clear()
        for test in tests:
            signal.setitimer(signal.ITIMER_PROF, MAX_TEST_SECONDS)
            self._run(test)

    def _clean(self):
        for folder in self.scratch.glob("test_*"):
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)


def _is_chosen(name, choice):
    return name in choice["only"] if "only" in choice else name not in choice.get("but", ())


def main(words):
    modules = [name for name in SETTINGS["modules"] if any(word in name for word in words or [""])]
    mutation = Mutation(modules, Path("scratch").absolute())
    tests = sorted(map(str, HERE.glob("test_*_rules.py")))
    flags = [
        "-q",
        "--capture=no",
        "--timeout=0",
        f"--basetemp={mutation.scratch}",
        "-p",
        "no:faulthandler",
    ]
    if failure := pytest.main([*flags, *tests], plugins=[mutation]):
        return failure
    stale = sorted(name for name in EXCUSED - mutation.outcomes.keys() if name.split()[0] in modules)
    for name in stale:
        print(f"Excused, but no longer made: {name}")
    counts = Counter(mutation.outcomes.values())
    print(f"{counts.total()} mutants in {sum(os.times()[:4]):.0f} s of CPU: {dict(counts)}")
    return int(bool(counts["survived"] or stale))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
