# Each target sets up .venv first, if it has to. ARGS go to the command: make train ARGS="seed=1"
BIN := .venv/bin

.PHONY: train test lint setup

train: setup
	$(BIN)/python scripts/train_sim.py $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@sh scripts/setup.sh
