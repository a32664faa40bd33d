PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST ?= build/lowest
TESTS ?= -n auto

.PHONY: demo test test-lowest lint docs pictures benchmark clean

demo: $(VENV)/.histlike
	$(BIN)/histlike cls workspaces/shape_analysis.json --table text
	$(BIN)/histlike limit workspaces/shape_analysis.json --table text
	$(BIN)/histlike impacts workspaces/shape_analysis.json --top 10 --table text
	mkdir -p build
	$(BIN)/histlike report workspaces/shape_analysis.json -o build/report.html

test: $(VENV)/.test
	$(BIN)/histlike fit workspaces/counting.json > /dev/null  # compile once, not once per core
	$(BIN)/pytest -q $(TESTS)

# The tests on the oldest Python and the lowest library versions that pyproject.toml allows.
test-lowest: $(VENV)/.uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --extra all \
		pyproject.toml --output-file $(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/versions.txt \
		--editable ".[test]"
	$(LOWEST)/bin/histlike fit workspaces/counting.json > /dev/null
	HISTLIKE_LOWEST=1 $(LOWEST)/bin/pytest -q $(TESTS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site, in build/site. Any warning, such as of a broken link, fails the build.
docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/site

# Renews the pictures in docs/images, which a repository browser shows in place of the gallery's.
pictures: $(VENV)/.docs
	$(BIN)/python -m docs.tools.gallery

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	touch $@

$(VENV)/.histlike: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.histlike
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
