# Needs only Python and make: uv is installed into .tools, and the project into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked

.PHONY: setup demo serve lint test docs bench

setup: $(UV)
	$(UV) sync --locked

demo: setup
	$(RUN) yukta run contrib/examples/greeting.json --payload '{"name": "Ada"}'

serve: setup
	$(RUN) yukta serve --data-dir .data --load contrib/examples

lint: setup
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

# Many tests wait for a server process, so one worker more than there are cores keeps them all busy.
test: lint
	$(RUN) pytest --numprocesses $$(($$(getconf _NPROCESSORS_ONLN) + 1))

docs: setup
	$(RUN) python -m contrib.node_reference

bench: setup
	$(RUN) python -m contrib.bench

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.14,<0.15'
