"""Every example in the docstrings and the manual runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import mixwell

ROOT = Path(__file__).parents[1]
MODULES = [module.name for module in pkgutil.walk_packages(mixwell.__path__, "mixwell.")]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


def test_docstring_examples_pass():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in one namespace."""
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
