"""docs/files.md lists exactly the tags and keys that a model file can have."""

import re
from collections import defaultdict
from dataclasses import fields, is_dataclass
from pathlib import Path

from sklearn.base import ClassifierMixin

from mixwell._serialization.archive import FORMAT_VERSION
from mixwell._serialization.encoding import DECODERS
from mixwell._serialization.registry import MODELS, STATISTICS

PAGE = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
ESTIMATORS = {name: model_type for name, model_type in MODELS.items() if not is_dataclass(model_type)}
GROUPS = {
    "All": list(ESTIMATORS),
    "Classifiers": [name for name in ESTIMATORS if issubclass(ESTIMATORS[name], ClassifierMixin)],
}


def read_table(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    return [[cell.strip() for cell in row.split("|")] for row in re.findall(r"^\|(.*)\|$", section, re.MULTILINE)[2:]]


def find_names(cell):
    return re.findall(r"`(\w+)`", cell)


def read_keys(heading):
    """Return the description of each key of each class. An empty first cell repeats the one above."""
    keys, class_names = defaultdict(dict), []
    for class_cell, key_cell, description in read_table(heading):
        class_names = GROUPS.get(class_cell) or find_names(class_cell) or class_names
        for name in class_names:
            keys[name] |= dict.fromkeys(find_names(key_cell), description)
    return keys


def test_tags_are_documented():
    assert f"## Format version {FORMAT_VERSION}\n" in PAGE
    documented = [tag for row in read_table("Values") for tag in find_names(row[0])]
    assert sorted(documented) == sorted(["estimator", "record", "array", *DECODERS])


def test_state_keys_are_documented():
    documented = read_keys("States")
    assert {name: set(keys) for name, keys in documented.items()} == {
        name: {field.name for field in fields(model_type._state_type)} for name, model_type in ESTIMATORS.items()
    }
    for name, keys in documented.items():
        assert [key for key in keys if not keys[key] and not hasattr(ESTIMATORS[name], f"{key}_")] == []


def test_record_keys_are_documented():
    assert {name: set(keys) for name, keys in read_keys("Records").items()} == {
        name: {field.name for field in fields(record_type)}
        for name, record_type in (MODELS | STATISTICS).items()
        if is_dataclass(record_type)
    }
