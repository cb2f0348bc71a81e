"""mini-swe-agent mending the demo's bug, as told by a scripted model."""

from tests.models.callers import run_live
from tests.support.model_server import ModelServer, Say

_MEND = "sed -i 's/^            Version,$/            type(self),/' src/semver/version.py"
_REPRODUCE = """python -c '
from semver import Version
class Own(Version): pass
print(Own(1) == Version(1))'"""
_COMMANDS = (
    f"ls -la; grep -rn comparable_types src; {_REPRODUCE}",
    f"{_MEND}; {_REPRODUCE}",
    "python -m pytest tests",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
)


def record_fix(person, mini, case, result):
    """Draft the case and record a run that must succeed. Gives what the model heard of each command."""
    person("case", "from-pypi", "semver", "3.0.2", "3.0.3", "--no-trial", "-o", case)
    (case / "input/task.md").write_text("Comparing a subclass with a Version raises TypeError.\n")
    with ModelServer(
        [Say("I will run this.", [("bash", {"command": line})]) for line in _COMMANDS]
    ) as server:
        run_live(person, server, case, mini, result)
    return [request.body["messages"][-1]["content"] for request in server.received[1:]]
