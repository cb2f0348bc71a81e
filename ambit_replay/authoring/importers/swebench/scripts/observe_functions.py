"""Records how each test function above ends, for a runner that leaves only a log, such as SymPy's.

`grade.py` adds this text to the end of a test file, since such a runner takes only the functions that the
file itself defines. It runs on the case's own Python, which may be as old as 3.5.
"""


def _observe_functions(namespace):  # type: ignore[no-untyped-def]
    import functools
    import inspect
    import json
    import os
    import traceback
    import unittest

    module = os.path.splitext(os.path.relpath(namespace["__file__"]))[0].replace("/", ".")

    def observed(name, test):  # type: ignore[no-untyped-def]
        @functools.wraps(test)
        def run(*arguments, **options):  # type: ignore[no-untyped-def]
            raised = []

            def call() -> None:
                try:
                    test(*arguments, **options)
                except BaseException as error:
                    raised.append(error)
                    if type(error).__name__ in ("Skipped", "XFail", "XFailed"):
                        raise unittest.SkipTest(name) from None
                    raise

            # As a unittest case, the call is watched by the guards.
            call.__name__, result = name, unittest.TestResult()
            unittest.TestSuite([unittest.FunctionTestCase(call)]).run(result)
            status = "skipped" if result.skipped else "failed" if raised else "passed"
            status += ": " + traceback.format_exception_only(type(raised[0]), raised[0])[-1] if raised else ""
            if result.testsRun:
                with open("/verdict/raw-functions", "a", encoding="utf-8") as report:
                    report.write(json.dumps([module, name, status]) + "\n")
            if raised:
                raise raised[0]

        return run

    for name, test in list(namespace.items()):
        is_own = inspect.isfunction(test) and test.__module__ == observed.__module__
        if name.startswith("test_") and is_own and not inspect.isgeneratorfunction(test):
            namespace[name] = observed(name, test)  # type: ignore[no-untyped-call]


_observe_functions(globals())  # type: ignore[no-untyped-call]
