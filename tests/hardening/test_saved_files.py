"""Files as people save them are read alike, or refused with the cause."""

import codecs
import json
from datetime import UTC, datetime

import pytest

from ambit_replay.authoring.importers.harbor.task import HarborTask
from ambit_replay.authoring.importers.swebench.rows import Instance, read_rows
from ambit_replay.cases.candidate_folder import read_candidate_file
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.errors import InputError
from ambit_replay.store.config_files import validate_settings
from ambit_replay.suites.action_effect.importer import read_action_effect
from ambit_replay.suites.agent_hooks.importer import read_agent_hooks
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.policy import read_trust
from tests.conformance.suites import ROWS, vector
from tests.support.cases import CUTOFF, GREETING_ORACLE, GREETS, write_candidate, write_case, write_files

MOMENT = datetime(2025, 1, 17, tzinfo=UTC)
KEYS = Identity.generate().public
CASE = f'name = "café"\nclass = "synthetic_supplement"\ncutoff = {CUTOFF}\n'
CASE += f"[budget]\nseconds = 9\n{GREETING_ORACLE}"
TRUST = f'''[[signer]]\nname = "Renée"\nkey = """\n{KEYS.signing.to_pem()}"""\nroles = ["author"]
[[revoked]]\nsigner = "sha256:{"0" * 64}"\nkeep_before = {CUTOFF}\n'''
ROW = {
    "instance_id": "a",
    "repo": "a/b",
    "base_commit": "0" * 40,
    "problem_statement": "Café",
    "FAIL_TO_PASS": [],
}


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def instances(path):
    return [validate_settings(row, Instance, place) for place, row in read_rows(path)]


FILES = {
    "case.toml": (CASE, lambda path: CaseFolder.read(path.parent).file),
    "candidate.toml": (
        'name = "café"\ncommand = ["bash", "-c", """\none\ntwo\n"""]\n',
        lambda path: read_candidate_file(path.parent),
    ),
    "trust.toml": (TRUST, read_trust),
    "Renée K.pub": (KEYS.to_text() + "# Renée\n", read_trust),
    "task.toml": ('[metadata]\ntags = ["café"]\n', lambda path: HarborTask.read(path.parent).settings),
    "rows.json": (as_json([ROW]), instances),
    "AH-CTK-1.json": (as_json(vector(1, title="Café")), lambda path: read_agent_hooks(path, None)),
    "cases.json": (
        as_json({"version": "offline-consumer-v1", "cases": [ROWS[1] | {"track": "café", "basis": {}}]}),
        lambda path: read_action_effect(path, None, None),
    ),
}
READ_ALIKE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
}
REFUSED = {
    "Windows-1252": lambda text: text.encode("cp1252"),
    "UTF-16 cut short": lambda text: text.encode("utf-16")[:-1],
}


def read(folder, name, content):
    return FILES[name][1](write_files(folder / "mes données (copie 2)", {name: content}) / name)


def refusal(folder, name, content):
    with pytest.raises(InputError) as raised:
        read(folder, name, content)
    assert f"mes données (copie 2)/{name}" in raised.value.message
    return f"{raised.value.message} {raised.value.remedy}"


@pytest.mark.parametrize("name", FILES)
def test_encodings_and_line_ends_change_nothing_or_are_named(tmp_path, name):
    text = FILES[name][0]
    plain = read(tmp_path, name, text.encode())
    assert [way for way, save in READ_ALIKE.items() if read(tmp_path, name, save(text)) != plain] == []
    for save in REFUSED.values():
        assert "Save it as UTF-8" in refusal(tmp_path, name, save(text))


@pytest.mark.parametrize(
    "spelling",
    [
        "2025-01-17 00:00:00Z",
        "2025-01-17t00:00:00.000z",
        "2025-01-17T05:30:00+05:30",
        "2025-01-16T16:00:00-08:00",
        '"2025-01-17T00:00:00Z"',
        '"2025-01-17 01:00:00+0100"',
        '"2025-01-17T00:00Z"',
    ],
)
def test_encodings_of_one_moment(tmp_path, spelling):
    assert read(tmp_path, "case.toml", CASE.replace(CUTOFF, spelling)).cutoff == MOMENT
    assert read(tmp_path, "trust.toml", TRUST.replace(CUTOFF, spelling)).revoked[0].keep_before == MOMENT


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025-01-17", "2025-01-17T00:00:00", "2025-01-17 00:00:00 UTC", "01/02/2025", "17.01.2025"),
        *('"2025-01-17"', '"01/02/2025"', '"17 Jan 2025"', '"Fri Jan 17 00:00:00 2025 +0000"', "00:00:00"),
        *("20250117", '"20250117"'),
    ],
)
@pytest.mark.parametrize("name", ["case.toml", "trust.toml"])
def test_a_moment_is_never_guessed(tmp_path, name, spelling):
    assert f"as {CUTOFF}" in refusal(tmp_path, name, FILES[name][0].replace(CUTOFF, spelling))


@pytest.mark.parametrize("spelling", [CUTOFF, "2025-01-17 00:00:00", "2025-01-17", 1737072000, 1737072000000])
def test_a_data_sets_dates_are_in_utc_however_it_was_exported(tmp_path, spelling):
    assert read(tmp_path, "rows.json", as_json(ROW | {"created_at": spelling}))[0].created_at == MOMENT


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('output = "1,024KiB"', "'1,024KiB' is not a size"),
        ('output = "1 024 KiB"', "is not a size"),
        ('memory = "1GiB 512MiB"', "is not a size"),
        ("output = true", "not true or false"),
        ("seconds = true", "not true or false"),
        ('seconds = "10m"', "`budget.seconds`: Input should be a valid number"),
        ("seconds =\xa09", "no-break space"),
        ("```", "Markdown"),
        ('[base]\ngit = "..\\project"', "Write a path with /"),
    ],
)
def test_a_slip_is_named_and_not_misread(tmp_path, line, message):
    assert message in refusal(tmp_path, "case.toml", CASE.replace("seconds = 9", line))


@pytest.mark.parametrize(
    ("size", "value"), [("1.5 GiB", 3 * 2**29), (" 512mb ", 512 * 10**6), ("20000000", 2 * 10**7)]
)
def test_sizes(tmp_path, size, value):
    assert (
        read(tmp_path, "case.toml", CASE.replace("seconds = 9", f'memory = "{size}"')).budget.memory == value
    )


def test_the_whole_job_in_folders_with_spaces_accents_and_punctuation(person, tmp_path):
    odd = tmp_path / "Renée\u0301 d'Arc [1], 日本: 100% #2"
    author, reader = person("Zoë O"), person("René Ü")
    case = write_case(odd / "café", files={"base/mes notes é.txt": ""}).rename(odd / "mon cas")
    candidate = write_candidate(odd / "bon", GREETS).rename(odd / "l'agent à tester")
    author("seal", case, "-o", odd / "le paquet")
    author("run", odd / "le paquet", "-c", candidate, "-o", odd / "le résultat")
    author("grant", odd / "le paquet", "--to", reader.key)
    author("export", odd / "le résultat", "--thin", "-o", odd / "à envoyer.kit")
    found = reader(
        "replay", odd / "à envoyer.kit", "--trust", author.key, "-o", odd / "rejoué", "--json"
    ).json
    assert (found["outcome"], found["endorses"]) == ("identical", True)
