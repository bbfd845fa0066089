# ARGS takes Hydra overrides, as in: make table1 ARGS="dataset=cifar10 trainer.epochs=10"
PYTHON ?= python3
VENV ?= .venv
DATA_DIR ?= data
OUTPUT_DIR ?= outputs
ARGS ?=
EXPERIMENTS ?= table1 ablations toy pl portfolio portfolio_periods policy_evaluation scsg dro

# Directories reach the commands through the environment, so that make, the shell and Hydra
# leave every character as it was typed.
unexport DATA_DIR OUTPUT_DIR ARGS
export NSTORM_DATA_DIR := $(value DATA_DIR)
export NSTORM_OUTPUT_DIR := $(value OUTPUT_DIR)
override ARGS := $(value ARGS)
DATA_VALUE := $${oc.env:NSTORM_DATA_DIR}
OUTPUT_VALUE := $${oc.env:NSTORM_OUTPUT_DIR}

BIN := $(VENV)/bin
READY := $(VENV)/.installed
TRAIN = $(BIN)/nstorm-train data_dir='$(DATA_VALUE)' output_dir='$(OUTPUT_VALUE)'
# Runs every experiment that it is given, also after one of them has failed.
train_each = failed=0; for name in $(1); do $(TRAIN) experiment=$$name $(ARGS) $(2) || failed=1; done

.PHONY: help install demo test lint data table1 ablations toy portfolio policy-evaluation scsg dro \
	paper report reference status dashboard sync tune bench bench-fast gpu-check

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## /{printf "  %-18s %s\n", $$1, $$2}' Makefile

install: $(READY) ## Build .venv with the package and its development tools

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e ".[dev]"
	touch $@

demo: $(READY) ## Train on digits and the small tasks, with no network, and write the report
	$(TRAIN) experiment=demo output_dir='$(OUTPUT_VALUE)/demo' $(ARGS)
	$(TRAIN) experiment=toy output_dir='$(OUTPUT_VALUE)/demo' task.sigma=0.5 'seeds=[0]' $(ARGS)
	$(BIN)/nstorm-report output_dir='$(OUTPUT_VALUE)/demo'

test: $(READY) ## Run the tests
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

data: $(READY) ## Download the four image sets and the French returns
	$(TRAIN) experiment=data $(ARGS)

table1 ablations scsg dro: $(READY)
	$(TRAIN) experiment=$@ $(ARGS)
table1: ## Table 1 and Figure 2
ablations: ## Figures 3 to 6 and 8 to 11
scsg: ## SC-SCSG against its baselines, and the SNE picture
dro: ## Robust training of a network beside minibatch Adam, by batch size

portfolio: $(READY) ## Figures 12 and 13, and the portfolio with four periods
	@$(call train_each,portfolio portfolio_periods); exit $$failed

toy: $(READY) ## Figures 1 and 7, and the rate on a PL dual
	@$(call train_each,toy pl); exit $$failed

policy-evaluation: $(READY) ## Figure 14
	$(TRAIN) experiment=policy_evaluation $(ARGS)

paper: $(READY) ## All of the experiments, then the report
	@$(call train_each,$(EXPERIMENTS)); $(BIN)/nstorm-report output_dir='$(OUTPUT_VALUE)' && exit $$failed

# In a fresh clone, the only runs are the reference ones.
report: $(READY) ## Tables, figures and index.html, from your runs or else from outputs/reference
	@runs="$$NSTORM_OUTPUT_DIR"; \
	if [ -z "$$(find "$$runs" -name reference -prune -o -name result.json -print -quit)" ] \
		&& [ -d "$$runs/reference" ]; then echo "You have no runs; this reports $$runs/reference"; \
		runs="$$runs/reference"; fi; \
	NSTORM_RUNS="$$runs" $(BIN)/nstorm-report output_dir='$${oc.env:NSTORM_RUNS}' \
		report_dir='$(OUTPUT_VALUE)/report' $(ARGS)

reference: $(READY) ## Add your finished runs to outputs/reference
	$(BIN)/python scripts/reference.py add "$$NSTORM_OUTPUT_DIR"

status: $(READY) ## Runs done, running, failed and missing, with the time left
	@$(call train_each,$(EXPERIMENTS),action=status); exit $$failed

dashboard: $(READY) ## Create the W&B workspace (ARGS="--entity TEAM")
	$(BIN)/python scripts/dashboard.py $(ARGS)

sync: $(READY) ## Upload the offline W&B runs
	find "$$NSTORM_OUTPUT_DIR" -name .replaced -prune -o -type d -name 'offline-run-*' -prune \
		-exec $(BIN)/wandb sync --yes $(ARGS) {} +

tune: $(READY) ## Search the small tasks' settings again, and rewrite conf/tuned
	$(BIN)/python scripts/tune.py data_dir='$(DATA_VALUE)' $(ARGS)

.peer: | $(READY)
	$(BIN)/pip install --no-deps --target $@ libauc==2.0.1 elpv-dataset

.peer/jax: | .peer
	$(BIN)/pip install --no-deps --target .peer jax==0.12.2 jaxlib==0.12.2 ml_dtypes opt_einsum

bench: .peer/jax ## Time a pass beside LibAUC, and the small tasks beside autograd loops and JAX
	$(BIN)/python benchmarks/bench_small.py
	PYTHONPATH=.peer $(BIN)/python benchmarks/bench_sweep.py
	$(BIN)/python benchmarks/bench_overheads.py data_dir='$(DATA_VALUE)' $(ARGS)
	PYTHONPATH=.peer $(BIN)/python benchmarks/bench_auc.py data_dir='$(DATA_VALUE)' $(ARGS)
	PYTHONPATH=.peer $(BIN)/python benchmarks/bench_own_data.py auc --data-dir "$$NSTORM_DATA_DIR"
	$(BIN)/python benchmarks/bench_own_data.py speed

bench-fast: .peer ## Time experiment=fast to LibAUC's published AUC on CIFAR10
	PYTHONPATH=.peer $(BIN)/python benchmarks/bench_fast.py data_dir='$(DATA_VALUE)' \
		output_dir='$(OUTPUT_VALUE)' $(ARGS)

gpu-check: .peer ## Test, time and train on a GPU
	PYTHON=$(BIN)/python PYTHONPATH=.peer bash scripts/gpu_check.sh "$$NSTORM_DATA_DIR" "$$NSTORM_OUTPUT_DIR"
