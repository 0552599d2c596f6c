# `make demo` and `make test` set up .venv with the extra that fits this machine's driver.
# With PYTHON=python3 they use that interpreter as it is, and install nothing.

VENV := .venv
# The newest CUDA that the driver supports; empty without a driver.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]*Version: *\([0-9]*\).*/\1/p' | head -n 1)
EXTRA ?= $(if $(filter-out 10 11,$(DRIVER)),$(if $(filter 12,$(DRIVER)),cuda12,cuda13),nvrtc13)
PYTEST_ARGS ?=

ifeq ($(origin PYTHON),undefined)
PYTHON := $(VENV)/bin/python
READY := $(VENV)/installed-$(EXTRA)
endif

.PHONY: demo test stress test-oldest docs figures

demo: $(READY)
	PYTHONPATH=.$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) examples/tour.py

test: $(READY)
	$(PYTHON) -m pytest $$($(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8 --dist worksteal) $(PYTEST_ARGS)

stress: $(READY)
	$(PYTHON) -m pytest --stress tests/stress tests/test_gpu.py tests/test_kernel_cache.py $(PYTEST_ARGS)

# The host tests, with the oldest versions that pyproject.toml allows. PyTorch is left out because
# its releases bring gigabytes of CUDA libraries; OLDEST_EXTRAS="test jax dask torch" adds it.
OLDEST_EXTRAS ?= test jax dask
test-oldest:
	python3 -m venv .venv-oldest
	.venv-oldest/bin/python tests/oldest.py $(OLDEST_EXTRAS) > .venv-oldest/requirements.txt
	.venv-oldest/bin/python -m pip install --quiet --requirement .venv-oldest/requirements.txt
	.venv-oldest/bin/python -m pytest -m "not device and not gpu" --ignore tests/test_emulated.py $(PYTEST_ARGS)

# The manual as HTML, with the reference. Any warning, such as a broken link, fails it.
docs: $(READY)
	test -z "$(READY)" || $(PYTHON) -m pip install --quiet --editable ".[docs,torch,jax,dask]"
	$(PYTHON) -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs

figures: $(READY)
	$(PYTHON) -m benchmarks.chart
	PYTHONPATH=.$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) examples/deblur.py docs/figures/deblur.jpg

# The CUDA 12 and 13 wheels overwrite each other, so a change of extra starts afresh.
$(VENV)/installed-%: pyproject.toml
	test -e $@ || python3 -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[$*,examples,test]"
	touch $@
