import json
import shutil
import subprocess
import sys

from in_toto.in_toto_verify import main as in_toto_verify
from in_toto.models.metadata import Metadata

from ambit_replay.reports.exports.in_toto import signed


def export(who, result, folder, world):
    steps = who("in-toto", result, "-o", folder, *world.trust, "--json").json["steps"]
    return {each["step"]: each["vouched"] for each in steps}


def arguments(folder, owner):
    return [
        "--layout",
        str(folder / "root.layout"),
        "--verification-keys",
        str(owner),
        "--link-dir",
        str(folder / "links"),
    ]


def accepted(folder, owner, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["in-toto-verify", *arguments(folder, owner.key)])
    try:
        in_toto_verify()
    except SystemExit as done:
        assert done.code in (0, 1)  # noqa: PT017
        return done.code == 0


def test_the_stock_command_accepts_a_chain_that_an_auditor_vouches_for(world):
    chain = world.folder / "chain"
    assert export(world.auditor, world.result, chain, world) == dict.fromkeys(
        ("seal", "plan", "run", "judge", "close"), True
    )
    command = [sys.executable, "-m", "in_toto.in_toto_verify", *arguments(chain, chain / "owner.pub")]
    subprocess.run(command, check=True)
    assert "another result" in world.auditor("in-toto", world.undated, "-o", chain, code=2).err
    assert "Nothing there was changed" in world.auditor("in-toto", world.result, "-o", world.case, code=2).err


def test_each_party_signs_their_own_links_and_none_can_be_swapped(world, monkeypatch):
    chain, other = world.folder / "chain", world.folder / "other"
    for result, folder in ((world.result, chain), (world.undated, other)):
        for who in (world.author, world.runner, world.judge):
            export(who, result, folder, world)
        assert not any(export(world.auditor, result, folder, world).values())
        assert accepted(folder, world.auditor, monkeypatch)
    assert not accepted(chain, world.runner, monkeypatch)

    links = {path.name.partition(".")[0]: path for path in (chain / "links").iterdir()}
    for step in ("plan", "run", "judge", "close"):
        genuine = links[step].read_bytes()
        shutil.copy(other / "links" / links[step].name, links[step])
        assert not accepted(chain, world.auditor, monkeypatch), step
        links[step].write_bytes(genuine)

    def resigned(step, who, drop=False):
        genuine, link = links[step].read_bytes(), Metadata.load(str(links[step])).get_payload()
        if drop:
            del link.products[max(link.products)]
        links[step].write_bytes(signed(link, who.identity.unlock()))
        assert json.loads(links[step].read_bytes())["signatures"]
        verdict = accepted(chain, world.auditor, monkeypatch)
        links[step].write_bytes(genuine)
        return verdict

    assert resigned("judge", world.judge)
    assert not resigned("judge", world.runner)
    assert not resigned("judge", world.judge, drop=True)
    shutil.copytree(other / "links", chain / "links", dirs_exist_ok=True)
    assert not accepted(chain, world.auditor, monkeypatch)
