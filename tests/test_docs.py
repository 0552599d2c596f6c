"""The examples in docstrings and in the manual run, and give what they show."""

import doctest
import re

import numpy as np
import pytest
from helpers import ROOT

import gpukit as gk

PUBLIC = {
    name: value
    for module in (gk, gk.verify)
    for name in module.__all__
    if callable(value := getattr(module, name))
}
RECORDS = {"Strategy", "Reference", "Report", "Row"}
#: A page that imports one of these is skipped where it is not installed.
OPTIONAL = ("torch", "jax", "dask", "distributed")
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - RECORDS))
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"gk": gk, "np": np}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        try:
            exec(compile(block, str(page), "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            pytest.skip(f"{error.name} is not installed")
    assert names["gk"] is gk
