"""The fuzz targets stay in step with the parsers. This needs no atheris."""

import pytest

from fuzz.mutation import label_and_content, labelled, mutate
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_accepted(name, tmp_path):
    seeds = TARGETS[name].seeds()
    assert seeds
    assert [seed[:80] for seed in seeds if not TARGETS[name].accepts(seed, tmp_path / "input")] == []


@pytest.mark.parametrize("content", [b'{"a": [1, "b"]}', b'a = [1, "b"]\n', b'data: {"a": 1}\n\n'])
def test_mutations_vary_the_content_and_keep_its_label(content):
    found = {label_and_content(mutate(labelled("a.b", content), seed, bytes)) for seed in range(100)}
    assert {label for label, _ in found} == {"a.b"}
    assert len(found) > 20
