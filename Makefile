PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export HF_HUB_DISABLE_TELEMETRY := 1
export HF_UPDATE_DOWNLOAD_COUNTS := 0
# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-release test-oldest lint bench notebooks package

demo: $(VENV)/.base
	$(BIN)/python benchmarks/demo.py

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not release"

# The slow checks: jobs on several ranks, the docs' examples, notebooks, earlier releases' runs, and more seeds.
test-release: $(VENV)/.dev $(VENV)/.axolotl $(VENV)/.torchtitan test-oldest
	$(BIN)/pytest -q -n 2 --dist worksteal -m release

# The stock interface, on the oldest versions that pyproject.toml allows. No one fsspec suits both buckets' oldest clients.
test-oldest: $(VENV)/.dev $(VENV)/.oldest
	PYTHONPATH=$(CURDIR)/$(VENV)/oldest PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest -q -p xdist -n 2 --dist worksteal \
		tests/hf tests/training/test_loader.py tests/training/mixin/test_trainer.py tests/test_private_names.py \
		-m "not release" -k "not length_is and not would_be_ignored"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The peers pin other versions of pyarrow, so they get an environment of their own. Daft fails beside torchdata.
bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks $(SUITES)

# Runs the notebooks, and keeps their outputs in them.
notebooks: $(VENV)/.dev
	$(BIN)/python -m tests.notebooks

# Installs a wheel, and the git repository, in a clean environment without torch, and runs the main job there.
package:
	PYTHON=$(PYTHON) bash .ci/package

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base .ci/constraints.txt
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]" -c .ci/constraints.txt
	# Only their file formats are used, and their own pins clash with ours.
	$(BIN)/pip install -q --no-deps megatron-core==0.16.1 mosaicml-streaming==0.13.0
	touch $@

$(VENV)/.oldest: $(VENV)/.base .ci/oldest.txt
	rm -rf $(VENV)/oldest
	$(BIN)/pip install -q --no-warn-conflicts --target $(VENV)/oldest -r .ci/oldest.txt
	touch $@

# Trainers that the examples are for, without their GPU libraries. axolotl asks for Python 3.12, and runs on 3.11 too.
$(VENV)/.axolotl $(VENV)/.torchtitan: $(VENV)/.%: $(VENV)/.base .ci/%.txt
	rm -rf $(VENV)/$*
	$(BIN)/pip install -q --no-deps --ignore-requires-python --target $(VENV)/$* -r .ci/$*.txt
	touch $@

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt .ci/constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q torch==2.13.0
	grep -vE '^(pyarrow|tokenizers)==' .ci/constraints.txt > .venv-bench/constraints.txt
	.venv-bench/bin/pip install -q -e ".[s3,gcs,zstd,gzip-index,tokenizers,images]" -r benchmarks/requirements.txt -c .venv-bench/constraints.txt
	# It asks for torchvision, which would bring another torch.
	.venv-bench/bin/pip install -q --no-deps litdata==0.2.78
	touch $@
