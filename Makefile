# A thin front over CMake. On Debian 12 each command installs what it lacks.

PYTHON := .venv/bin/python

# Nothing is installed here if there is a CUDA toolkit; otherwise the tools find
# the ptxas of NVIDIA's wheel at the end of the path.
export PATH := $(PATH):$(CURDIR)/.venv/cuda/bin

# CMake reads this when it first configures.
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
export CCACHE_SLOPPINESS := pch_defines,time_macros

# PyPI's PyTorch is for CUDA. With AMD's driver and not NVIDIA's, the one for this
# version of ROCm is installed instead. It has its own HIP.
ROCM ?= $(if $(wildcard /dev/nvidiactl),,$(if $(wildcard /dev/kfd),7.1))

.PHONY: build demo docs test test-full check-gpu wheel check-wheel fuzz lint format setup clean

build: build/build.ninja
	cmake --build build

demo: build/build.ninja
	cmake --build build --target fa-run
	@$(PYTHON) scripts/demo.py

docs: build/build.ninja
	cmake --build build --target fa-headers
	cp build/include/fa/reference/*.md docs/reference/

test: build
	@$(PYTHON) scripts/run_tests.py

test-full: .venv/full.stamp build
	@scripts/setup.sh --full
	@$(PYTHON) scripts/run_tests.py --full

check-gpu: build .venv/full.stamp
	@cd benchmarks && ../$(PYTHON) -c "import ours; print('target:', ours.target())"
	$(PYTHON) -m pytest -m gpu -k "not vulkan"
	$(PYTHON) benchmarks/run.py

wheel: setup
	@scripts/wheel.sh

check-wheel: wheel .venv/full.stamp
	$(PYTHON) -m pytest -m manylinux python/tests/test_packages.py

fuzz: build
	@scripts/setup.sh --fuzz
	cmake --preset fuzz
	$(PYTHON) scripts/fuzz.py

lint: build
	@$(PYTHON) scripts/lint.py

format: setup
	@$(PYTHON) scripts/lint.py --fix

setup:
	@scripts/setup.sh

build/build.ninja: | setup
	cmake --preset default

.venv/full.stamp: scripts/requirements-full.txt | setup
ifneq ($(ROCM),)
	$(PYTHON) -m pip install --quiet "$$(grep ^torch== $<)+rocm$(ROCM)" \
	  --index-url https://download.pytorch.org/whl/rocm$(ROCM)
endif
	$(PYTHON) -m pip install --quiet --requirement $<
	touch $@

clean:
	rm -rf build build-fuzz build-wheel
