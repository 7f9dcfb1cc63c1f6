# Each target sets up .venv first, if it has to. ARGS go to the command: make train ARGS="seed=1"
BIN := .venv/bin
# Two files of tests at a time. `make test SPREAD=` runs them in one process.
SPREAD ?= -n 2 --dist=loadfile
# `make test MARKS=` adds the long tests, as CI does.
MARKS ?= not long

.PHONY: train test test-all lint reference setup

train: setup
	$(BIN)/python scripts/train_sim.py $(ARGS)

# The tests start hundreds of commands. Where PYTHONDONTWRITEBYTECODE is set, each would compile Hone.
test:
	@sh scripts/setup.sh warp maniskill
	@$(BIN)/python -m compileall -q vla sims algos real scripts
	$(BIN)/pytest $(SPREAD) -m "$(MARKS)" $(ARGS)

test-all:
	@sh scripts/setup.sh warp maniskill genesis
	$(BIN)/pytest $(SPREAD) --heavy $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: setup
	$(BIN)/python -m tests.reference

setup:
	@sh scripts/setup.sh
