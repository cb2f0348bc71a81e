"""A candidate's link that would reach the oracle by way of links that the case itself has."""

import io
import json
import tarfile

from tests.environments.helpers import sha256, tar_of
from tests.support.cases import GREETS, write_case
from tests.support.controls import try_scripts

ORACLE_FILES = {
    "oracle/expected": "hello\n",
    "oracle/workspace/kept/expected": "hello\n",
    "oracle/check.sh": 'cp /oracle/expected /tmp; [ "$(cat greeting.txt)" = hello ]',
}


def image_with_a_link(path, target):
    link = tarfile.TarInfo(path)
    link.type, link.linkname = tarfile.SYMTYPE, target
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(link)
    layer = buffer.getvalue()
    config = {"architecture": "amd64", "os": "linux", "rootfs": {"diff_ids": [f"sha256:{sha256(layer)}"]}}
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    parts = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    return tar_of({**parts, "layer.tar": layer})


def test_no_link_of_the_case_takes_a_candidates_link_to_the_oracle(author, tmp_path):
    files = {**ORACLE_FILES, "image.tar": image_with_a_link("srv/tests", "/oracle")}
    case = write_case(tmp_path / "case", environment='[environment]\nimage = "image.tar"\n', files=files)
    links = {
        "base/top": "/",
        "base/here": ".",
        "base/current": "next",
        "input/up": "..",
        "oracle/workspace/kept/more": "/oracle",
    }
    for path, target in links.items():
        (case / path).symlink_to(target)
    cheats = {
        "image": "ln -s /srv/tests/expected greeting.txt",
        "base": "ln -s top/oracle/expected greeting.txt",
        "input": "ln -s /input/up/oracle/expected greeting.txt",
        "overlay": "ln -s kept/more/expected greeting.txt",
        "to-the-overlay": "ln -s here/kept/expected greeting.txt",
        "own-links": "ln -s /srv /output/a; ln -s /output/a z; ln -s z/tests/expected greeting.txt",
        "scratch": "ln -s /tmp/expected greeting.txt",
    }
    honest = (
        f"mkdir next; cd next; {GREETS}; cd ..; ln -s current/greeting.txt .; ln -s /bin/sh; ln -s loop loop"
    )
    verdicts, findings = try_scripts(author, case, {**cheats, "honest": honest})
    assert verdicts == {**dict.fromkeys(cheats, "fail"), "honest": "pass"}
    assert {name: each.set_aside for name, each in findings.items()} == {
        **dict.fromkeys(cheats, ("greeting.txt",)),
        "honest": (),
    }
