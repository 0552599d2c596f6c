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

.PHONY: demo test

demo: $(READY)
	PYTHONPATH=.$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) examples/tour.py

test: $(READY)
	$(PYTHON) -m pytest $$($(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8) $(PYTEST_ARGS)

# The CUDA 12 and 13 wheels overwrite each other, so a change of extra starts afresh.
$(VENV)/installed-%: pyproject.toml
	test -e $@ || python3 -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[$*,examples,test]"
	touch $@
