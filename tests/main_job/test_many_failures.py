import pytest

from ambit_replay.errors import InputError, MachineError, VerificationError, try_each
from tests.support.cases import GREETS, write_candidate, write_case


def raise_it(item):
    if isinstance(item, Exception):
        raise item
    return item


def test_one_failure_among_many_is_named_and_keeps_its_remedy():
    assert try_each("ab", raise_it) == ["a", "b"]
    with pytest.raises(InputError) as caught:
        try_each(["a", InputError("It is empty.", "Fill it.")], raise_it, lambda _: "second")
    assert (caught.value.message, caught.value.remedy) == ("second: It is empty.", "Fill it.")


def test_several_failures_keep_their_remedies_and_the_highest_exit_code():
    errors = [InputError("One.", "Do this."), VerificationError("Two.", "Do that.")]
    with pytest.raises(VerificationError) as caught:
        try_each(errors, raise_it)
    assert caught.value.message == "2 of 2 failed:\n  One.\n    Do this.\n  Two.\n    Do that."


def test_a_failure_of_the_machine_stops_the_rest():
    with pytest.raises(MachineError, match=r"(?s)One.*Full") as caught:
        try_each([InputError("One."), MachineError("Full."), InputError("Three.")], raise_it)
    assert "Three" not in caught.value.message


@pytest.mark.parametrize("command", ["seal", "case check", "run"])
def test_every_unreadable_case_is_named(author, tmp_path, command):
    for name in ("first", "sound", "third"):
        folder = write_case(tmp_path / "cases" / name)
        if name != "sound":
            (folder / "case.toml").write_text("name = \n")
    flags = [] if command == "case check" else ["-o", tmp_path / "out"]
    if command == "run":
        flags += ["--candidate", write_candidate(tmp_path / "good", GREETS)]
    said = author(*command.split(), tmp_path / "cases", *flags, code=2).err
    assert "2 of 3 failed" in said
    assert "first/case.toml" in said
    assert "third/case.toml" in said


def test_seal_names_every_case_that_cannot_be_sealed(author, tmp_path):
    for name in ("first", "second"):
        (write_case(tmp_path / "cases" / name) / "case.lock").write_text("not a lock")
    said = author("seal", tmp_path / "cases", "-o", tmp_path / "bundle", code=2).err
    assert "first/case.lock" in said
    assert "second/case.lock" in said
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("command", ["grant", "retire"])
def test_every_unknown_case_is_named(author, tmp_path, command):
    author("seal", write_case(tmp_path / "greeting"), "-o", tmp_path / "bundle")
    author("key", "export", "-o", tmp_path / "key.pub")
    flags = ["--to", tmp_path / "key.pub"] if command == "grant" else []
    said = author(command, tmp_path / "bundle", "--case", "absent", "--case", "missing", *flags, code=2).err
    assert "absent" in said
    assert "missing" in said
