PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint benchmark clean

demo: $(VENV)/.histlike
	$(BIN)/histlike cls workspaces/shape_analysis.json --table text
	$(BIN)/histlike limit workspaces/shape_analysis.json --table text
	$(BIN)/histlike impacts workspaces/shape_analysis.json --top 10 --table text
	mkdir -p build
	$(BIN)/histlike report workspaces/shape_analysis.json -o build/report.html

test: $(VENV)/.test
	$(BIN)/histlike fit workspaces/counting.json > /dev/null  # compile once, not once per core
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) build dist

$(VENV)/.histlike: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.histlike
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
