# Every target sets up what it needs, in a virtual environment of the checkout's own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODELS := benchmarks/models
BUILD_INPUTS := pyproject.toml CMakeLists.txt tools/write_c_interface.py $(shell find native -type f)

.PHONY: $(shell grep -oP '^[a-z0-9-]+(?=:)' Makefile)
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-20s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/installed ## Compile, run and check a small network
	@$(BIN)/python examples/demo.py

test: $(VENV)/installed-test ## Run all tests; ARGS go to pytest
	@$(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(ARGS)

test-conformance: $(VENV)/installed-test ## Run only ONNX's node tests, and list the known failures
	@$(BIN)/python -m pytest -q -n auto --maxprocesses 8 tests/conformance -rx $(ARGS)

conformance-figures: $(VENV)/installed-test ## Count the node tests that we and ONNX Runtime pass
	@$(BIN)/python benchmarks/conformance.py $(ARGS)

test-random: $(VENV)/installed-test ## Run 20 times as many random graphs as `make test` does
	@GE_RANDOM_SCALE=20 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 tests/compiled $(ARGS)

test-cuda-random: $(VENV)/installed-test ## Run 500 random graphs for a GPU in Triton's interpreter; CUBINS=1 compiles them too
	@GE_CUDA_GRAPH_COUNT=500 GE_TEST_CUBINS=$(CUBINS) $(BIN)/python -m pytest -q -n auto --maxprocesses 8 tests/cuda/test_random_graphs.py $(ARGS)

test-cubins: $(VENV)/installed-bench $(VENV)/installed-cuda ## Compile each workload to sm_90 cubins, without a GPU; WORKLOADS picks some
	$(BIN)/python benchmarks/make_models.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/compile_for_gpu.py $(MODELS) $(WORKLOADS) $(ARGS)

test-gpu: ## Run the CUDA tests on this machine's GPU, with PYTHON's own packages and no network; ARGS go to pytest
	@GE_TEST_GPU=1 GE_CUDA_GRAPH_COUNT=$(or $(COUNT),100) tools/on_gpu.sh $(PYTHON) -m pytest -q -rs -n auto --maxprocesses 8 tests/cuda $(ARGS)

bench-gpu: ## Race PyTorch on this machine's GPU, likewise; ARGS go to race_gpu.py
	@tools/on_gpu.sh $(PYTHON) benchmarks/race_gpu.py $(ARGS)

test-avx512: $(VENV)/installed-test ## Run AVX-512, VNNI and AMX code in an emulator, built from the Bochs 3.0 in BOCHS_SOURCE
	tools/build_bochs.sh "$(or $(BOCHS_SOURCE),$(error set BOCHS_SOURCE to a folder with the source of Bochs 3.0))"
	BOCHS="$(abspath $(BOCHS_SOURCE))/bochs" $(BIN)/python -m pytest -q tests/compiled/test_other_targets.py -k bochs

test-models: $(VENV)/installed-bench ## Export many architectures and compare with ONNX Runtime; ARGS go to sweep_models.py
	$(BIN)/python benchmarks/sweep_models.py $(ARGS)

test-opinfo: $(VENV)/installed-test ## Run all of PyTorch's OpInfo entries in strict mode; ARGS go to torch_opinfo.py
	$(BIN)/python benchmarks/torch_opinfo.py $(ARGS)

test-torch-models: $(VENV)/installed-bench ## Compare published models under torch.compile with eager mode; ARGS pick some
	$(BIN)/python benchmarks/torch_models.py $(ARGS)

bench-torch: $(VENV)/installed-bench ## Race eager mode and Inductor; ARGS go to torch_race.py
	$(BIN)/python benchmarks/torch_race.py $(ARGS)

test-keras: $(VENV)/installed-tensorflow ## Compare full-size Keras models, frozen and saved, with TensorFlow; ARGS pick some
	$(BIN)/python benchmarks/keras_models.py $(MODELS)/keras $(ARGS)

bench-tensorflow: test-keras ## Race TensorFlow, with and without XLA, on Keras' image models; ARGS pick some
	$(BIN)/python benchmarks/race_tensorflow.py $(MODELS)/keras $(ARGS)

soak: $(VENV)/installed ## Make a million calls from eight threads, and a thousand loads; ARGS go to soak.py
	$(BIN)/python benchmarks/soak.py $(ARGS)

fuzz: fuzz-om $(VENV)/installed-fuzz ## Fuzz every reader of files and options, with coverage guidance and then 10,000 files each
	$(BIN)/python tools/fuzzing guided $(ARGS)
	$(BIN)/python tools/fuzzing sweep $(ARGS)

fuzz-om: $(VENV)/installed ## Fuzz the reader of .om files, which takes clang
	$(BIN)/python tools/fuzz_om.py

fuzz-inputs: $(VENV)/installed ## Run ONNX's node tests on hostile indices, sizes and floats
	$(BIN)/python tools/fuzz_inputs.py

bench-compile: $(VENV)/installed-test ## Measure how compile time grows up to 50,000 nodes; ARGS go to compile_scaling.py
	$(BIN)/python benchmarks/compile_scaling.py $(ARGS)

test-install: prerequisites ## Install a wheel, and the last commit by its git URL, and run each
	@PYTHON=$(PYTHON) tests/check_install.sh

lint: $(VENV)/installed-lint ## Check style, types and the direction of imports, and the C and C++ code
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(abspath $(BIN)):$$PATH" tools/lint_native.sh

bench: $(VENV)/installed-bench ## Race ONNX Runtime and OpenVINO; WORKLOADS picks some, ARGS go to race.py
	$(BIN)/python benchmarks/make_models.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/race.py $(MODELS) $(WORKLOADS) $(ARGS)

bench-others: $(VENV)/installed-bench ## The same race on six more models
	$(BIN)/python benchmarks/make_other_models.py $(MODELS)/others $(WORKLOADS)
	$(BIN)/python benchmarks/race.py $(MODELS)/others $(WORKLOADS) $(ARGS)

bench-limits: $(VENV)/installed-bench ## Measure each workload's share of the machine's limits, and its balance on 64 threads
	$(BIN)/python benchmarks/make_models.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/limits.py $(MODELS) $(WORKLOADS) $(ARGS)

bench-inspection: $(VENV)/installed-bench ## Measure how well ge profile adds up, and how fast ge verify finds a fault
	$(BIN)/python benchmarks/make_models.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/inspection.py profile $(or $(WORKLOADS:%=$(MODELS)/%.onnx),$(MODELS)/*.onnx)
	$(BIN)/python benchmarks/make_models.py $(MODELS) bert_base
	$(BIN)/python benchmarks/inspection.py verify $(MODELS)/bert_base.onnx

bench-c: $(VENV)/installed-bench ## Time ResNet-50 in a C program, beside model.run
	$(BIN)/python benchmarks/make_models.py $(MODELS) resnet50
	$(BIN)/python benchmarks/c_runtime.py $(MODELS)/resnet50.onnx

bench-techniques: $(VENV)/installed-bench ## Measure what fusion, reuse, streams, sinking and open shapes do
	$(BIN)/python benchmarks/make_models.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/ablation.py $(MODELS) $(WORKLOADS)
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/make_models.py $(MODELS) minilm_16
	$(BIN)/python benchmarks/many_shapes.py $(MODELS)/minilm_16.onnx

examples: $(VENV)/installed-examples ## Install what examples/sentence_search.py needs

clean: ## Remove the virtual environment
	rm -rf $(VENV)

$(VENV)/installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(call install,.)

$(VENV)/installed-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(call install,'.[$*]')

# An installation with extras serves as the plain one too.
define install
@$(MAKE) --no-print-directory prerequisites
@echo "Installing into $(VENV), and building the native libraries. This takes a minute or more."
@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable $(1)
@touch $(VENV)/installed $@
endef

$(BIN)/pip:
	@$(MAKE) --no-print-directory prerequisites
	@$(PYTHON) -m venv $(VENV)

missing = { echo "error: graph-engine needs $(1)" >&2; exit 1; }

.PHONY: prerequisites
prerequisites:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
		|| $(call missing,Python 3.11 or newer: name one as in 'make PYTHON=python3.12')
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null \
		|| $(call missing,Python's venv module: on Debian or Ubuntu run 'apt install python3-venv')
	@test -f "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" \
		|| $(call missing,Python's C headers: on Debian or Ubuntu run 'apt install python3-dev')
	@{ $${CC:-cc} --version && $${CXX:-c++} --version; } >/dev/null 2>&1 \
		|| $(call missing,a C and a C++ compiler to build its runtime: on Debian or Ubuntu run 'apt install g++')
