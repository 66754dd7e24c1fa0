PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench soak fuzz docs pins

demo: .venv/.runtime
	@$(BIN)/wicket demo

test: .venv/.dev tests/node/node_modules/.package-lock.json
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

docs: .venv/.dev
	$(BIN)/python docs/generate.py

pins: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra fuzz --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

# If this Python is too old or too new, uv finds or downloads one that pyproject.toml allows.
$(BIN)/python:
	@case "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("HOST_GNU_TYPE"))')" in *musl*) \
		echo "Wicket's rule and pattern engines have no builds for musl, as on Alpine. Use its Dockerfile." >&2; exit 1;; \
	esac
	@if $(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'; then \
		$(PYTHON) -m venv .venv; \
	else \
		$(PYTHON) -m venv .cache/uv && .cache/uv/bin/python -m pip install --quiet uv && .cache/uv/bin/uv venv --seed .venv; \
	fi

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

.venv/.fuzz: .venv/.dev
	$(INSTALL) --editable '.[fuzz]'
	@touch $@

# Without npm, the tests that drive Node programs skip and say why.
tests/node/node_modules/.package-lock.json: tests/node/package-lock.json
	if command -v npm >/dev/null; then npm ci --prefix tests/node --ignore-scripts --loglevel error; fi
