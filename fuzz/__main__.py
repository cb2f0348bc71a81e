"""Fuzz each parser under atheris, which `uv pip install atheris` adds. Exits 1 if anything is found.

A finding is an error that the parser does not promise, a broken property, or an input that takes too much
time or memory. One input of each kind is kept in OUTPUT/TARGET, and `--again FILE` shows its traceback.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

# The others are libraries whose errors our own code must translate.
with atheris.instrument_imports(include=["ambit_replay", "configparser", "installer", "tarfile", "zipfile"]):
    from fuzz.mutation import mutate
    from fuzz.targets import TARGETS, Target

_LIBFUZZER_OPTIONS = (
    "-max_len=65536",
    "-keep_seed=1",
    "-mutate_depth=2",
    "-timeout=20",
    "-rss_limit_mb=1024",
)


def fuzz(target: Target, seconds: float, seed: int, kept: Path, scratch: Path) -> None:
    """libFuzzer never returns, so this is the whole of a child process."""
    causes: set[str] = set()
    inputs = accepted = 0

    def try_input(data: bytes) -> None:
        nonlocal inputs, accepted
        inputs += 1
        try:
            accepted += target.accepts(data, scratch / "input")
        except Exception as error:  # noqa: BLE001
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((each for each in reversed(frames) if "/ambit_replay/" in each.filename), frames[-1])
            if (cause := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in causes:
                causes.add(cause)
                (kept / cause).write_bytes(data)
        # Processor time, so that a busy machine does as much fuzzing as an idle one.
        if time.process_time() > seconds:
            print(
                f"{kept.name}: {inputs} inputs, {accepted} accepted", *sorted(causes), sep="\n  ", flush=True
            )
            os._exit(bool(causes))

    (corpus := scratch / "corpus").mkdir()
    for number, data in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(data)
    kept.mkdir(parents=True, exist_ok=True)
    os.dup2(os.open(kept / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    atheris.Setup(
        ["fuzz", str(corpus), f"-seed={seed}", f"-artifact_prefix={kept}/", *_LIBFUZZER_OPTIONS],
        try_input,
        custom_mutator=lambda data, size, seed: mutate(data, seed, lambda part: atheris.Mutate(part, size))[
            :size
        ],
    )
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=30, help="of processor time, for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("dist/fuzz"))
    parser.add_argument("--again", type=Path, metavar="FILE", help="try one input that was kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    if again := arguments.again:
        with tempfile.TemporaryDirectory() as scratch:
            accepted = TARGETS[again.parent.name].accepts(again.read_bytes(), Path(scratch, "input"))
        print("accepted" if accepted else "refused")
        return 0
    failed = []
    for name in arguments.targets or TARGETS:
        # Here, so that what the seeds share is made once, and not on a target's time.
        TARGETS[name].seeds()
        with tempfile.TemporaryDirectory() as scratch:
            if not (child := os.fork()):
                fuzz(TARGETS[name], arguments.seconds, arguments.seed, arguments.output / name, Path(scratch))
            failed += [name] if os.waitpid(child, 0)[1] else []
    print(f"See {arguments.output} for {', '.join(failed)}." if failed else "Nothing was found.")
    return int(bool(failed))


sys.exit(main())
