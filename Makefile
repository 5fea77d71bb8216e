PYTHON ?= python3
BIN := .venv/bin
# The workers already fill the cores, so idle threads of OpenBLAS would only spin against them.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal
FOR_TESTS := .venv/has-test .venv/has-vision .venv/has-distributed

export FLOWJIT_TEST_SEED ?= 0
# The tests start hundreds of processes, and each starts four times as fast from cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test-quick test test-peers test-cuda test-full soak lint stubs docs bench bench-quick
.PHONY: tools test-vision gpu gpu-rehearsal gpu-sanitize test-newest test-lowest test-aarch64

# A marker for each set of extras, so that a target installs only what it needs, and only once.
.venv/has-%: setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

# `make demo DATA=table.npy` classifies your own table.
demo: .venv/has-demo
	$(BIN)/python examples/mahalanobis.py $(if $(DATA),"$$DATA")
	@echo "A new process finds the kernels in the cache:"
	@$(BIN)/python examples/mahalanobis.py $(if $(DATA),"$$DATA") | tail -n 2

# The tests have LLVM's own tools check the MLIR that flowjit prints, and Graphviz its graphs.
APT_GET = $(if $(filter 0,$(shell id -u)),,sudo )apt-get -qq
PACKAGES := mlir-22-tools graphviz
tools:
	@{ command -v mlir-opt-22 && command -v dot; } > /dev/null || { \
	  echo "Installing $(PACKAGES), which the tests need"; \
	  $(APT_GET) update && $(APT_GET) install --yes --no-install-recommends $(PACKAGES); }

WITHOUT_PEERS := --ignore tests/pytorch --ignore tests/install --ignore tests/cuda

test-quick: $(FOR_TESTS)
	FLOWJIT_TEST_TIER=quick $(PYTEST) $(WITHOUT_PEERS)

test: $(FOR_TESTS) tools
	$(PYTEST) $(WITHOUT_PEERS)

test-peers: $(FOR_TESTS) .venv/has-peers .venv/has-models .venv/has-lint tools
	$(PYTEST) tests/pytorch tests/install

test-cuda: $(FOR_TESTS) .venv/has-cuda .venv/has-peers
	$(PYTEST) tests/cuda

test-vision: $(FOR_TESTS) .venv/vision/ready
	$(PYTEST) tests/pytorch/torchvision_comparison.py

# Other platforms, which CI leaves out. Each has an environment of its own in $(ENVS).
ENVS := $(CURDIR)/.venv
# The newest that Numba supports, in its build with the GIL.
NEWEST_PYTHON := python=3.15.*=*_cp315
INSTALL := -m pip install --quiet --disable-pip-version-check --only-binary :all:
# `ARGS` goes to pytest, and may name the tests to run.
IN_ENV = OPENBLAS_NUM_THREADS=1 $(<D)/bin/python -m pytest -q -n auto --maxprocesses 8 \
  --dist worksteal $(WITHOUT_PEERS) $(ARGS)

test-newest: $(ENVS)/newest/ready tools
	$(IN_ENV)

test-lowest: $(ENVS)/lowest/ready tools
	$(IN_ENV)

$(ENVS)/newest/ready: setup.cfg
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) -c conda-forge '$(NEWEST_PYTHON)' pip
	$(@D)/bin/python $(INSTALL) --editable '.[test,vision,distributed]'
	touch $@

# Each `name>=1.2` or `name~=1.2` in setup.cfg becomes `name==1.2`.
$(ENVS)/lowest/ready: setup.cfg
	python3.11 -m venv --clear $(@D)
	sed -nE 's/^ +([a-z0-9_]+)[>~]=/\1==/p' setup.cfg > $(@D)/pins.txt
	$(@D)/bin/python $(INSTALL) -c $(@D)/pins.txt --editable '.[test,vision,distributed]'
	touch $@

# The host compiles the sample for AArch64, and qemu runs it. Then an arm64 Numba compiles a part.
test-aarch64: export AARCH64 := $(ENVS)/aarch64
test-aarch64: export PYTHONPATH := $(CURDIR)
test-aarch64: export FLOWJIT_CACHE_DIR := $(ENVS)/aarch64/kernels
test-aarch64: $(ENVS)/aarch64/ready
	$(BIN)/python -m flowjit precompile --script tests/aarch64/sample.py --target cpu:aarch64
	FLOWJIT_NO_COMPILE=1 tests/aarch64/python tests/aarch64/sample.py
	FLOWJIT_CPU_TARGET=cpu tests/aarch64/python tests/aarch64/sample.py pointwise halves indexing gemm pool

# A kernel's key holds the versions of Numba and llvmlite, so both sides need the same ones. LLVM
# reads /proc/cpuinfo, and qemu looks for that under its root first. Ours is of a Neoverse V1.
$(ENVS)/aarch64/ready: .venv/has-test
	{ command -v qemu-aarch64 && command -v mmdebstrap; } > /dev/null || { \
	  $(APT_GET) update && $(APT_GET) install --yes --no-install-recommends qemu-user mmdebstrap; }
	rm -rf $(@D) && mkdir -p $(@D)
	mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3.11,libstdc++6 bookworm $(@D)/root
	install -D tests/aarch64/cpuinfo $(@D)/root/proc/cpuinfo
	sed -n '/^install_requires/,/^$$/ s/^  *//p' setup.cfg > $(@D)/requirements.txt
	$(BIN)/python -m pip freeze | grep -E '^(numba|llvmlite)==' >> $(@D)/requirements.txt
	$(BIN)/python $(INSTALL) --python-version 3.11 --platform manylinux_2_28_aarch64 \
	  --platform manylinux2014_aarch64 --target $(@D)/root/usr/lib/python3/dist-packages \
	  -r $(@D)/requirements.txt hypothesis pytest
	touch $@

# A shard that passes leaves a file in $(PASSED). It runs again once a source file is newer.
SHARDS = $(shell $(PYTHON) tests/shards.py)
PASSED := .cache/passed/seed-$(FLOWJIT_TEST_SEED)
SOURCES := Makefile README.md \
  $(shell find benchmarks docs examples flowjit ir lowering scripts tests -type f -not -name '*.pyc')

# `make test-full SHARDS=cpu-2` runs one shard.
test-full: $(addprefix $(PASSED)/,$(SHARDS))
	@echo "Passed with seed $(FLOWJIT_TEST_SEED): $(SHARDS)"

$(PASSED)/%: $(SOURCES) $(FOR_TESTS) .venv/has-peers .venv/has-models .venv/has-lint .venv/has-cuda \
  | tools
	FLOWJIT_TEST_TIER=full $(PYTEST) --shard $*
	mkdir -p $(@D) && touch $@

soak: $(FOR_TESTS) .venv/has-peers
	FLOWJIT_TEST_SOAK=1 $(PYTEST) tests/pytorch/test_programs.py \
	  $(addprefix tests/pytorch/test_export.py::test_random_programs_,in_the_interpreter as_machine_code)

lint: .venv/has-lint .venv/has-vision .venv/has-distributed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The type stubs of the ops. Run this after adding an op or changing a signature or a docstring.
stubs: .venv/has-lint .venv/has-peers
	$(BIN)/python scripts/generate_stubs.py
	$(BIN)/python scripts/list_missing_names.py

docs: .venv/has-docs .venv/has-vision .venv/has-distributed
	$(BIN)/sphinx-build --jobs auto --quiet --fresh-env --fail-on-warning docs build/docs

FOR_BENCHMARKS := .venv/has-peers .venv/has-models .venv/has-bench .venv/has-distributed

# torchvision and timm need another PyTorch, so they get an environment of their own.
.venv/vision/ready:
	$(PYTHON) -m venv .venv/vision
	.venv/vision/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 timm --editable .
	touch $@

.venv/llama/bin/llama-bench:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/llama -c conda-forge 'llama.cpp=*=cpu*'

# `ARGS` goes to `python -m benchmarks`.
bench: $(FOR_BENCHMARKS) .venv/vision/ready .venv/llama/bin/llama-bench
	$(BIN)/python -m benchmarks --vision-python .venv/vision/bin/python \
	  --llama-cpp .venv/llama/bin $(ARGS)

bench-quick: $(FOR_BENCHMARKS)
	$(BIN)/python -m benchmarks --quick $(ARGS)

# This uses $(PYTHON) as it is, and installs nothing. It needs flowjit's dependencies, the cuda
# extra, pytest with xdist and Hypothesis, and a PyTorch for CUDA. `ARGS` may name some parts.
gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

# The same with no GPU: in the emulator, at tiny sizes, and beside PyTorch on the CPU.
gpu-rehearsal: $(FOR_TESTS) .venv/has-cuda .venv/has-peers .venv/has-models
	$(BIN)/python -m benchmarks.gpu --rehearse $(ARGS)

# Another project's plugins could warn, and warnings are errors here.
ON_GPU := PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 FLOWJIT_TEST_GPU=1 FLOWJIT_CACHE_DIR=$(CURDIR)/.cache/gpu

gpu-sanitize:
	for tool in memcheck racecheck synccheck; do \
	  $(ON_GPU) compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
	    --launch-timeout 0 $(PYTHON) -m pytest -q tests/cuda/test_ops.py \
	    -k '(schedule or inverse) and not huge' || exit 1; \
	done
