PYTHON ?= python3
VENV_OPTIONS ?=
OUTSIDE := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
USABLE := $(shell test -x .venv/bin/pip && .venv/bin/python $(RECENT) 2>/dev/null && echo yes)
CHECKED := .dvc/tmp/checked-params.yaml
# In the order in which they decide a claim.
PUBLISHED := overnight atari minatar invaders exact growth climb pacman remedies

.PHONY: repro published test test-slow rehearse lint bench gpu-check env venv

repro: env  ## Run the pipeline; it ends by printing the report's path.
	@test -e .git || git init --quiet
	@test -s dvc.lock || rm -f dvc.lock  # DVC leaves it empty if killed while writing it.
	@# DVC reads params.yaml before any stage does, so check it first, once after each edit.
	@cmp -s params.yaml $(CHECKED) || { .venv/bin/python -m tdlens.params && \
		mkdir -p $(dir $(CHECKED)) && cp params.yaml $(CHECKED); }
	.venv/bin/dvc repro

published: env  ## Redraw the published report from the traces in git. It trains nothing.
	.venv/bin/tdlens redraw $(PUBLISHED) --together published

test: env
	.venv/bin/pytest -n 2 --dist loadgroup -m "not slow"

test-slow: env  ## Whole pipelines, through real DVC, Slurm and S3.
	.venv/bin/pytest -n 2 --dist loadgroup -m slow

rehearse: env  ## One job of each kind, and a report, at the size `paper`.
	.venv/bin/python tests/rehearsal/jobs.py build/jobs
	.venv/bin/python tests/rehearsal/report.py build/report

lint: env
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

env: .venv/installed

# PYTHON is looked up outside .venv, whose own python3 may be the one to replace.
venv:
	@PATH="$(OUTSIDE)"; $(PYTHON) $(RECENT) || { \
		echo "error: tdlens needs Python 3.11 or later, and \`$(PYTHON)\` is not that." \
		"Name one, as in \`make $(MAKECMDGOALS) PYTHON=python3.12\`." >&2; exit 1; }
	@.venv/bin/python $(RECENT) 2>/dev/null || rm -rf .venv
	@PATH="$(OUTSIDE)"; $(PYTHON) -m venv $(VENV_OPTIONS) .venv

.venv/installed: pyproject.toml constraints.txt $(if $(USABLE),,venv)
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

bench: env  ## Install the peers, and time tdlens against them.
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	.venv/bin/tdlens bench

gpu-check:  ## Test and time the GPU path. Uses .venv if there is one, or else your own Python.
	PYTHONPATH="$(CURDIR)/stages$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) tests/gpu_check.py
