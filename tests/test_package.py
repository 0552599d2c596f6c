import ast
import os
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

#: Imports point down this list only. The two backends share a level.
LEVELS = {
    "__main__": 0,
    "__init__": 1,
    "verify": 2,
    "torch": 2,
    "jax": 2,
    "dask": 2,
    "_interpolate": 3,
    "_ops": 4,
    "_numpy": 5,
    "_cuda": 5,
    "_core": 6,
}


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_loads_nothing_heavy():
    heavy = {"cupy", "cuda", "scipy", "torch", "jax", "dask", "tqdm"}
    code = f"import sys, gpukit; print({heavy} & set(sys.modules))"
    assert python(code, cwd=ROOT) == "set()"


def test_imports_point_one_way():
    for path in (ROOT / "gpukit").rglob("*.py"):
        layer = path.relative_to(ROOT / "gpukit").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, target, *_ = f"{prefix}{alias.name}.__init__".split(".")
                assert layer == "_cuda" or not top.startswith(("cupy", "cuda")), path
                assert top not in ("torch", "jax", "dask") or top == layer, path
                assert top != "gpukit" or target == layer or LEVELS[target] > LEVELS[layer], path


def test_a_wheel_works_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    wheel = python(
        f"import hatchling.build as b; print(b.build_wheel({str(tmp_path)!r}))", cwd=ROOT
    )
    site = tmp_path / "site"
    zipfile.ZipFile(tmp_path / wheel).extractall(site)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"gpukit"}
    assert (site / "gpukit/py.typed").exists()
    code = (
        "import gpukit; from gpukit._cuda import compiler; assert gpukit.verify.check('lars').ok\n"
        "assert 'struct Divisor' in compiler.source_text('optim/lars.cu'); print(compiler.SOURCES)"
    )
    assert python(code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}) == str(
        site / "gpukit/cuda_src"
    )
