"""Imports within the package run one way, down the layers in docs/architecture.md."""

import ast
import importlib.util
from pathlib import Path

import pytest

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
# From top to bottom. A package may import from the layers below it, and from the packages listed after it in its layer.
LAYERS = [
    ["plot", "_exchange"],  # they read fitted estimators, so they are above them
    ["mixture", "cluster", "discriminant_analysis", "naive_bayes"],
    ["distributions", "priors"],
    ["_config", "_summary", "_base"],
    ["_serialization"],
    ["_stats"],
    ["_data"],
    ["_parallel"],
    ["_kernels"],
    ["_typing", "_warnings"],
]
ORDER = [package for layer in LAYERS for package in layer]


def find_imported_packages(source, parent_module):
    """Return the top-level packages of mixwell that `source` imports, in functions and under TYPE_CHECKING too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), parent_module)
            names += [f"{module}.{alias.name}" for alias in node.names]
    # A name from the root `__init__`, or the root itself, is reported as it is and belongs to no layer.
    return {name.removeprefix("mixwell.").split(".")[0] for name in names if name.split(".")[0] == "mixwell"}


def find_violations(source, package, parent_module):
    return find_imported_packages(source, parent_module) - {*ORDER[ORDER.index(package) :], "__version__"}


def test_imports_run_down_the_layers():
    violations, packages = {}, set()
    for path in (SOURCE_DIRECTORY / "mixwell").rglob("*.py"):
        relative_path = path.relative_to(SOURCE_DIRECTORY)
        if (package := relative_path.parts[1].removesuffix(".py")) == "__init__":
            continue
        packages.add(package)
        if imported := find_violations(path.read_text(encoding="utf-8"), package, ".".join(relative_path.parent.parts)):
            violations[relative_path.as_posix()] = imported
    assert packages == set(ORDER)
    assert violations == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from .._parallel.pool import run_tasks; from . import layout; import numpy", set()),
        ("from .._stats.moments import Moments", {"_stats"}),
        ("from .. import cluster, KMeans", {"cluster", "KMeans"}),
        ("import mixwell._base.value, mixwell", {"_base", "mixwell"}),
        ("def load():\n    from mixwell.priors import Beta", {"priors"}),
    ],
)
def test_upward_import_is_detected(source, expected):
    assert find_violations(source, "_data", "mixwell._data") == expected
