PYTHON ?= python3
BIN := .venv/bin

# The tests that use a dependency. `make test-lowest` runs them on its lowest declared version.
CORE_TESTS := tests/behaviour tests/readers tests/writers \
	tests/backends/test_dask.py tests/backends/test_ranks.py tests/cli/test_user_flags.py \
	tests/core/test_nanoseconds.py tests/core/test_sort_keys.py tests/engine/test_serial_loop.py \
	tests/filesystem/test_ftp.py tests/filesystem/test_http.py tests/filesystem/test_urls.py \
	tests/filesystem/test_shared_file_systems.py \
	tests/mappers/test_stackexchange.py tests/mappers/test_wordcount.py \
	tests/monitoring/test_report.py tests/monitoring/test_terminal.py \
	tests/workers/test_processes.py tests/workers/test_script_state.py
LOWEST := .venv-lowest

.PHONY: demo test test-lowest lint bench

demo: .venv/base
	$(BIN)/python launch.py --mapper=WordCountMapper --reducer=SumReducer mappers/samples/words.txt

# `make test ALL=1` adds the tests that tests/slow_tests.py selects, as CI does.
test: .venv/ready
	$(BIN)/python -m pytest -n 3 $(if $(ALL),,-m "not slow")

test-lowest: $(LOWEST)/ready
	$(LOWEST)/bin/python -m pytest -n 3 $(CORE_TESTS) -m "not slow"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/ready
	$(BIN)/python -m benchmarks

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/ready: .venv/base
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

# The test tools are not pinned: uv picks the newest that accept the old versions.
$(LOWEST)/ready: .venv/ready tests/lowest_versions.py
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/python -m tests.lowest_versions > $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --editable '.[test]' \
		--constraints $(LOWEST)/pins.txt --build-constraints $(LOWEST)/pins.txt
	touch $@
