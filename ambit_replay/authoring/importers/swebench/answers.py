"""Patches as candidates: the gold patch as a reference control, and a model's predictions."""

import collections
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ambit_replay.authoring.importers import peers
from ambit_replay.authoring.importers.swebench.clones import PatchedFile, Patcher
from ambit_replay.authoring.importers.swebench.rows import Instance, Prediction
from ambit_replay.errors import InputError


@dataclass(frozen=True)
class PredictionsReport:
    """What importing predictions wrote, as lists of instance ids.

    The candidate fails on `empty`, `missing` and `rejected`; `unknown` are left out.
    """

    name: str
    path: Path
    applied: tuple[str, ...]
    # Those of `applied` that needed their lines recounted, their context loosened or a binary file left out.
    inexact: tuple[str, ...]
    empty: tuple[str, ...]
    missing: tuple[str, ...]
    # With git's reason.
    rejected: Mapping[str, str]
    unknown: tuple[str, ...]


def write_reference(patcher: Patcher, change: PatchedFile, folder: Path) -> list[bytes]:
    """Write the patch just applied as the reference control. Return the files whose LFS object is missing."""
    lacking = _write_answer(patcher, change, folder)
    peers.write_file(folder, "apply.sh", peers.script(__package__, "apply.sh"))
    peers.write_candidate_file(folder, "reference", ["bash", "/candidate/apply.sh", "/candidate"])
    return lacking


def write_predictions(
    instances: Sequence[Instance],
    predictions: Mapping[str, Prediction],
    open_patcher: Callable[[Instance], Patcher],
    folder: Path,
    shown_as: Path,
) -> PredictionsReport:
    """Write a candidate that applies the saved patch for each instance.

    A sandbox does not name its case, so each answer is filed under the digest of its task's text.
    """
    models = sorted({each.model_name_or_path for each in predictions.values()} - {""})
    if len(models) > 1:
        raise InputError(
            f"The predictions are of {models[0]} and {models[1]}.", "Give each a file of its own."
        )
    name = peers.case_name(models[0] if models else "predictions")
    alike = collections.Counter(instance.task_bytes for instance in instances)
    found: dict[str, list[str]] = collections.defaultdict(list)
    rejected: dict[str, str] = {}
    _require_distinct(instances)
    for instance in instances:
        identity, prediction = instance.instance_id, predictions.get(instance.instance_id)
        if prediction is None or not prediction.model_patch.strip():
            found["empty" if prediction else "missing"].append(identity)
            continue
        patcher, key = open_patcher(instance), hashlib.sha256(instance.task_bytes).hexdigest()
        key += f"-{patcher.commit}" if alike[instance.task_bytes] > 1 else ""
        try:
            change = patcher.apply(prediction.model_patch, "It")
        except InputError as error:
            rejected[identity] = error.message
            continue
        _write_answer(patcher, change, folder / "answers" / key)
        found["applied"].append(identity)
        found["inexact"] += [] if change.is_exact else [identity]
    for script in ("apply.sh", "predict.sh"):
        peers.write_file(folder, script, peers.script(__package__, script))
    peers.write_candidate_file(folder, name, ["bash", "/candidate/predict.sh"])
    return PredictionsReport(
        name=name,
        path=shown_as,
        applied=tuple(found["applied"]),
        inexact=tuple(found["inexact"]),
        empty=tuple(found["empty"]),
        missing=tuple(found["missing"]),
        rejected=rejected,
        unknown=tuple(sorted(predictions.keys() - {instance.instance_id for instance in instances})),
    )


def _require_distinct(instances: Sequence[Instance]) -> None:
    seen: dict[tuple[bytes, str], Instance] = {}
    for instance in instances:
        other = seen.setdefault((instance.task_bytes, instance.base_commit[:7].lower()), instance)
        if other is not instance:
            raise InputError(
                f"{other.instance_id} and {instance.instance_id} have the same text and base, "
                "so a candidate cannot tell them apart.",
                "Import them apart, with --instance.",
            )


def _write_answer(patcher: Patcher, change: PatchedFile, folder: Path) -> list[bytes]:
    lacking = patcher.write(folder / "files", change.written)
    (folder / "paths").write_bytes(b"".join(path + b"\0" for path in change.paths))
    return lacking
