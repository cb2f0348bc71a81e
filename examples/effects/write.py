"""Writes the suites for gates as case folders: DIR/effects-mapping, DIR/effects-faults and so on."""

import argparse
import json
import shutil
from pathlib import Path

import compound
import faults
from corpus import corpus
from scenario import Scenario
from sweep import sweep

from ambit_replay.api.effects import import_effects_corpus
from ambit_replay.suites.effects.case_writer import LANES


def write_suites(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "corpus.json").write_text(json.dumps(corpus(), indent=1))
    import_effects_corpus(
        folder / "corpus.json", folder / "effects-mapping", name="mapping", exposure="public"
    )
    for suite, module in {"effects-faults": faults, "effects-compound": compound}.items():
        for tell in module.STORIES:
            for lane in LANES:
                story = Scenario(tell.__name__.replace("_", "-"), lane)
                tell(story)
                story.write(folder / suite)
    shutil.copytree(
        Path(__file__).parent / "report",
        folder / "effects-report",
        ignore=shutil.ignore_patterns("case.lock"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=1, help="for DIR/effects-sweep")
    parser.add_argument(
        "--kills", type=int, choices=range(1, 25), metavar="N", help="only N of the sweep's 24"
    )
    arguments = parser.parse_args()
    if arguments.folder.exists() and (arguments.folder.is_file() or any(arguments.folder.iterdir())):
        parser.error(f"{arguments.folder} is not an empty folder")
    write_suites(arguments.folder)
    for each in LANES:
        sweep(each, arguments.seed, arguments.kills).write(arguments.folder / "effects-sweep")
