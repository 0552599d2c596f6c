"""Running notebook cells in a real kernel of this interpreter."""

import os

import pytest
from helpers import ROOT


def execute(notebook, folder, scratch):
    """Run `notebook` in `folder`, and return the outputs of each code cell."""
    pytest.importorskip("ipykernel")
    nbclient = pytest.importorskip("nbclient")
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    # With no folders of kernels to search, "python3" can only be this interpreter.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = nbclient.NotebookClient(notebook, km=manager, timeout=600)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(scratch)}
    client.execute(cwd=str(folder), env=environment, cleanup_kc=True)
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def run_cells(folder, *sources):
    """The outputs of each of `sources`, run in turn."""
    v4 = pytest.importorskip("nbformat").v4
    return execute(v4.new_notebook(cells=list(map(v4.new_code_cell, sources))), folder, folder)


def printed(outputs, stream):
    """What `outputs` wrote to "stdout" or "stderr"."""
    return "".join(output.text for output in outputs if output.get("name") == stream)


def shown(outputs, kind):
    """What `outputs` displayed with the MIME type `kind`."""
    return [output.data[kind] for output in outputs if kind in output.get("data", ())]
