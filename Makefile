# Every target sets up what it needs in .venv, without root.
ifeq ($(OS),Windows_NT)
$(error On Windows, Rigbench needs WSL. Run `wsl --install`, and run make there)
endif
PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$each && break; done)
BIN := .venv/bin
READY := .venv/ready
# Gives a command pip's mirror, proxy and certificates.
MIRRORED := $(BIN)/python -m harness.environments.through_mirror

# These download nothing, and build no framework's environment.
QUICK := $(addprefix tests/harness/, compare config runs search system worker environments/test_engine_errors.py \
		environments/test_recipes.py plan/test_planning.py models/checks models/references models/sources \
		records/test_profiles.py records/test_statistics.py records/test_warnings.py \
		report/test_answers.py report/test_compare.py report/test_exports.py report/test_manual.py report/test_tables.py) \
	$(addprefix tests/fixers/test_, explain_messages.py explain_pastes.py import_order.py known_libraries.py \
		reachability.py released.py) \
	tests/test_time_limits.py

.PHONY: run test test-quick test-rest test-system test-slow lint benchmark lock setup

run: $(READY)
	$(BIN)/python -m harness $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

test-quick: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(QUICK) $(ARGS)

test-rest: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m '(thorough or system) and not slow' $(ARGS)

test-system: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m 'system and not slow' $(ARGS)

test-slow: $(READY)
	$(BIN)/python -m pytest -m slow --timeout 14400 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A missed target fails this only at the end, so that it doesn't cost the figures of the other benchmarks.
benchmark: $(READY)
	failed=; for each in benchmarks/*.py; do \
		echo "$$each"; $(BIN)/python -m benchmarks.$$(basename $$each .py) || failed="$$failed $$each"; done; \
		test -z "$$failed" || { echo "These failed or missed a target:$$failed" >&2; exit 1; }

lock: $(READY)
	$(MIRRORED) $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.lock $(ARGS)

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	@test -n "$(PYTHON)" || { echo "Rigbench needs Python 3.11 or newer. Install one, or name it: make PYTHON=..." >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(MIRRORED) $(BIN)/python -m pip install -vv --no-input --constraint requirements.lock uv
	$(MIRRORED) $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirements requirements.lock --editable .
	touch $@
