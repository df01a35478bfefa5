# Each target works alone on a fresh clone: it installs the packages that it needs into .conda/.
# Extra arguments go in ARGS, as in `make test ARGS="-k conv"` or `make bench ARGS=resnet50`.

PYTHON3 ?= python3
PROVISION := $(PYTHON3) scripts/provision.py
RUN = env PATH="$(CURDIR)/.conda/bin:$$PATH" PYTHONNOUSERSITE=1
PIP_INSTALL = $(RUN) python -m pip install --quiet --root-user-action=ignore --requirement
GPU_TESTS = tests/gpu tests/ops $(addprefix --ignore tests/ops/,gradients prims test_schemas.py)
SOURCES = git ls-files -z --cached --others --exclude-standard

# Builds with the release preset and installs into .conda/. The arguments say whether to build the C++ tests too,
# and whether to leave out the GPU plug-in.
define compile
$(RUN) cmake --preset release --log-level=WARNING -DPython_EXECUTABLE="$(CURDIR)/.conda/bin/python" \
  -DCMAKE_INSTALL_MESSAGE=NEVER -DMODELRUN_TESTS=$(1) -DMODELRUN_CUDA=$(if $(2),OFF,ON)
$(RUN) cmake --build --preset release --target install
endef

# What is built for other machines has an environment of its own, whose old C library must not reach the usual one.
PORTABLE = $(CURDIR)/build/portable
PORTABLE_CXX = $(PORTABLE)/bin/x86_64-conda-linux-gnu-g++
PORTABLE_RUN = env PATH="$(PORTABLE)/bin:$$PATH" PYTHONNOUSERSITE=1 CXX="$(PORTABLE_CXX)" CUDAHOSTCXX="$(PORTABLE_CXX)"

# The arguments are the project's folder, its build folder below build/, and options for auditwheel, which refuses a
# wheel that needs more than its tag allows.
define portable_wheel
$(PROVISION) build dist --prefix "$(PORTABLE)"
rm -rf build/$(2)/untagged
$(PORTABLE_RUN) python -m pip wheel --no-deps --wheel-dir build/$(2)/untagged \
  --config-settings cmake.define.MODELRUN_ENVIRONMENT="$(PORTABLE)" $(1)
$(PORTABLE_RUN) auditwheel repair --plat manylinux_2_28_x86_64 --only-plat -z 9 --wheel-dir dist $(3) \
  build/$(2)/untagged/*.whl
endef

.PHONY: build demo dist dist-gpu test test-installs test-models conformance bench lint format clean build-tests test-versions
.PHONY: sanitize fuzz test-threads build-sanitizers gpu-bundle test-gpu
.NOTPARALLEL:

# The library, the command line, the Python package and the converter.
build:
	$(PROVISION) build convert
	$(call compile,OFF)

# Recognises a handwritten digit. Needs no PyTorch.
demo:
	$(PROVISION) build
	$(call compile,OFF,without-gpu)
	.conda/bin/modelrun models/digits.pkg --input models/digit.npy --top 3

# A wheel for Python 3.12 and later and an archive for C and C++, in dist/, from one build. Both need glibc 2.28.
dist:
	$(call portable_wheel,.,wheel)
	$(PORTABLE_RUN) cpack --config build/wheel/CPackConfig.cmake -B build/archive -D CPACK_OUTPUT_FILE_PREFIX="$(CURDIR)/dist"

# The GPU plug-in's wheel, in dist/. Needs the CUDA toolkit and cuDNN, and no GPU.
dist-gpu:
	$(call portable_wheel,./backends/cuda,wheel-cuda,$(addprefix --exclude ,'libcu*' 'libnv*' '*-modelrun.so*'))

build-tests:
	$(PROVISION) build convert test
	$(PIP_INSTALL) tests/requirements.txt
	$(call compile,ON)

test: build-tests
	$(RUN) ctest --preset release
	$(RUN) python -m pytest -q $(ARGS)
	$(if $(ARGS),,$(RUN) python -m pytest -q --device simulated -m "not hypothesis" $(GPU_TESTS))

# The operator tests and the backend's own on this machine's GPU. With none, they are skipped.
test-gpu: build-tests
	$(RUN) python -m pytest -q --device cuda $(GPU_TESTS) $(ARGS)

# One archive, in dist/, that checks and times the GPU backend on a machine with no build tools.
gpu-bundle:
	$(PROVISION) build convert test
	$(call compile,OFF)
	$(RUN) python scripts/gpu_bundle.py build/release

# Downloads pretrained models and compares them with PyTorch, and runs the long checks of memory and size.
test-models: build-tests
	$(RUN) python -m pytest -q -m "pretrained or large" $(ARGS)

# The converter's tests on the newest PyTorch and transformers, and on the oldest that it supports. Downloads gigabytes.
test-versions: build-tests
	$(RUN) scripts/test_torch_versions.sh $(ARGS)

build-sanitizers:
	$(PROVISION) build convert test clang
	$(RUN) cmake --preset sanitizers --log-level=WARNING
	$(RUN) cmake --build --preset sanitizers

# The C++ tests and a short, seeded pass of each fuzz target, under AddressSanitizer and UndefinedBehaviorSanitizer.
# The fuzzer's seeds already hold a call of every operator.
sanitize: build-sanitizers
	RC_PARAMS=seed=1 $(RUN) build/sanitizers/tests/modelrun_tests --gtest_brief=1 --gtest_filter='-EveryOperator.*'
	rm -rf build/sanitizers/corpus
	$(RUN) scripts/fuzz.sh build/sanitizers/corpus -seed=1 -runs=3000

# Fuzzes each target for 15 minutes, going on from the last run. TARGETS chooses among them.
fuzz: build-sanitizers
	$(RUN) scripts/fuzz.sh build/corpus -max_total_time=900 $(ARGS)

# The tests of concurrency under ThreadSanitizer. Archer tells it how OpenMP synchronises.
test-threads:
	$(PROVISION) build convert test clang
	$(RUN) cmake --preset threads --log-level=WARNING
	$(RUN) cmake --build --preset threads
	OMP_TOOL_LIBRARIES="$(CURDIR)/.conda/lib/libarcher.so.bak" TSAN_OPTIONS=ignore_noninstrumented_modules=1 \
	  build/threads/tests/modelrun_tests --gtest_filter='Concurrency*'

# Installs from fresh clones in every way that docs/installing.md lists, and runs the Ray example.
test-installs: build-tests
	PYTHON3="$$($(PYTHON3) -c 'import sys; print(sys.executable)')" $(RUN) python -m pytest -q -m installs tests/installs $(ARGS)

# Runs PyTorch's own operator samples.
conformance: build-tests
	$(RUN) python -m tests.conformance $(ARGS)

bench:
	$(PROVISION) build convert test
	$(call compile,OFF)
	$(PIP_INSTALL) tools/bench/requirements.txt
	$(RUN) python -m pip uninstall -q -y openvino-telemetry
	$(RUN) python -m tools.bench $(ARGS)

lint: build-tests
	$(PROVISION) clang lint
	$(SOURCES) '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' | $(RUN) xargs -0 clang-format --dry-run --Werror
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) python scripts/tidy.py build/release

format:
	$(PROVISION) build lint
	$(SOURCES) '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' | $(RUN) xargs -0 clang-format -i
	$(RUN) ruff check --select I --fix
	$(RUN) ruff format

# Keeps the environment.
clean:
	rm -rf build dist
