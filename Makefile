PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	rm -rf demo
	$(BIN)/flagger init demo >/dev/null
	cp data/samples/* demo/inbox/
	$(BIN)/flagger run --config demo/config.yaml --once 2>demo/log.jsonl || (cat demo/log.jsonl; false)
	@cd demo/queues && for queue in */new; do echo; echo "$$queue"; ls $$queue | sed 's/^/    /'; done
	@echo
	@$(BIN)/flagger status --config demo/config.yaml

# The tests start thousands of processes, which may be barred from caching bytecode themselves.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q flagger
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all,dev]"
	touch $@ .venv/installed
