PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro test lint bench env

repro: env  ## Run the pipeline; it ends by printing the report's path.
	@test -e .git || git init --quiet
	@test -s dvc.lock || rm -f dvc.lock  # DVC leaves it empty if killed while writing it.
	.venv/bin/dvc repro

test: env
	.venv/bin/pytest -n 2 --dist loadgroup

lint: env
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

env: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

bench: env  ## Install the peers, and time tdlens against them.
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	.venv/bin/tdlens bench
