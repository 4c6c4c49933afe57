PYTHON ?= python3
LATEST_PYTHON ?= python3.13
BACKEND ?= tensorflow
BACKENDS := jax tensorflow torch
JOBS ?= 2
SHARE ?= --share

VENV := .venv
DEV := $(VENV)/bin
EXTRAS := jax,torch,testing,examples,text-examples,dev
DEMO := .venv-$(BACKEND)/bin
PYTEST = OMP_NUM_THREADS=1 KERAS_BACKEND=$* $(DEV)/pytest -q -p no:cacheprovider $(SHARE) $(ARGS)
EVERY_CLASS := tests/test_conformance.py tests/test_families.py tests/stability
IN_PARALLEL = $(MAKE) --no-print-directory --keep-going --jobs=$(JOBS) --output-sync
# Flower's pins conflict with the others, so it has an environment of its own, with JAX.
FLOWER := KERAS_BACKEND=jax FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 .venv-flower/bin
# READY=python runs the GPU targets with that interpreter, and installs nothing.
# REHEARSE=1 runs their code on a CPU, with Triton's interpreter and small benchmarks.
GPU_BACKENDS ?= torch jax
GPU_VENV := $(if $(REHEARSE),.venv,.venv-gpu)
GPU_INSTALL := $(if $(READY),,$(GPU_VENV)/installed)
GPU_PYTHON := PYTHONPATH=$(CURDIR):$$PYTHONPATH XLA_PYTHON_CLIENT_PREALLOCATE=false \
	$(if $(REHEARSE),KERASX_KERNELS=gpu TRITON_INTERPRET=1) $(or $(READY),$(GPU_VENV)/bin/python)
export TF_CPP_MIN_LOG_LEVEL ?= 2
# Most installed modules are never imported, so Python compiles each on first use, and keeps it.
PIP_INSTALL := pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-full test-latest quick lint demo federated bench bench-gpu bench-xla addons docs stability dist-check clean test-flower test-gpu $(BACKENDS:%=test-%)

# Everything that CI runs. The order keeps JAX's two processes, which need the most memory, apart.
test:
	+$(IN_PARALLEL) .venv/installed test-flower rest-jax test-torch rest-tensorflow \
		classes-tensorflow classes-jax docs lint

$(BACKENDS:%=test-%): test-%: $(VENV)/installed
	$(PYTEST)

# XLA never frees all that it has compiled, so its backends take their tests in two processes.
classes-%: $(VENV)/installed
	$(PYTEST) $(EVERY_CLASS)

rest-%: $(VENV)/installed
	$(PYTEST) $(EVERY_CLASS:%=--ignore=%)

# Every test on every backend, with new examples in each run.
test-full:
	RANDOM_SEEDS=1 $(MAKE) --no-print-directory test SHARE=

# What users get from pip today: no pins, and the newest supported Python. TensorFlow joins later,
# so that it holds back nothing that the other backends' users get, and then keras-hub, which needs
# an earlier Keras.
test-latest: LATEST = $(IN_PARALLEL) VENV=.venv-latest SHARE="$(SHARE) -m each_backend"
test-latest:
	$(LATEST_PYTHON) -m venv --clear .venv-latest
	.venv-latest/bin/$(PIP_INSTALL) -e ".[$(EXTRAS)]"
	touch .venv-latest/installed
	+$(LATEST) rest-jax test-torch classes-jax
	.venv-latest/bin/$(PIP_INSTALL) -e ".[tensorflow]"
	+$(LATEST) rest-tensorflow classes-tensorflow
	.venv-latest/bin/$(PIP_INSTALL) "keras<3.16" keras-hub keras-rs
	+$(LATEST) $(BACKENDS:%=test-%) SHARE= ARGS=tests/ecosystem

# It takes no ARGS, which may name tests that need the other environment.
test-flower: .venv-flower/installed
	$(FLOWER)/pytest -q -p no:cacheprovider $(if $(SHARE),-m "not full_matrix") tests/flower

# The tests' tolerances are for float32, so matrix products must not round to TensorFloat-32.
# PRECISION=default leaves that to the card, as users do.
test-gpu: PRECISION ?= highest
test-gpu: EXACT = NVIDIA_TF32_OVERRIDE=0 JAX_DEFAULT_MATMUL_PRECISION=highest
test-gpu: $(GPU_INSTALL)
	$(if $(filter highest default,$(PRECISION)),,$(error PRECISION must be highest or default))
	@for backend in $(GPU_BACKENDS); do \
		KERAS_BACKEND=$$backend $(if $(filter highest,$(PRECISION)),$(EXACT)) \
		KERASX_TEST_GPU=$(if $(REHEARSE),,1) $(GPU_PYTHON) -m pytest -q -p no:cacheprovider \
		$(if $(REHEARSE),-m "not large") $(ARGS) || failed=1; \
	done; exit $${failed:-0}

# For daily work: one backend (torch compiles nothing), without the tests marked slow.
quick: BACKEND = torch
quick: export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/.venv/jax-cache
quick: export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0
quick: lint
	KERAS_BACKEND=$(BACKEND) $(DEV)/pytest -q -m "not slow" $(ARGS)

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-cache

demo: .venv-$(BACKEND)/installed
	KERAS_BACKEND=$(BACKEND) $(DEMO)/python examples/segment.py $(ARGS)

federated: .venv-flower/installed
	$(FLOWER)/python examples/federated/run.py $(ARGS)

# The README and the changelog are copied in, since Zensical neither adjusts nor checks the links
# of an included file.
docs: .venv/installed
	rm -rf build/docs && mkdir -p build && cp -R docs build/docs
	sed 's|](docs/|](|g' README.md > build/docs/index.md
	sed 's|](docs/|](|g' CHANGELOG.md > build/docs/changelog.md
	KERAS_BACKEND=torch $(DEV)/zensical build --clean

stability: .venv/installed .venv-flower/installed
	$(DEV)/pip install -q --no-deps --upgrade --target .venv/oldest-keras "keras==3.12.*"
	KERAS_BACKEND=torch PYTHONPATH=.venv/oldest-keras:tests $(DEV)/python -m stability.record
	PYTHONPATH=tests $(FLOWER)/python tests/flower/test_signatures.py

# Records the values of tensorflow-addons, against which the suite checks docs/migration.md.
addons: .venv/addons/installed
	PYTHONPATH=.venv/addons:tests $(DEV)/python tests/addons/record.py

dist-check: .venv/installed
	$(DEV)/python tools/dist_check.py $(ARGS)

# oneDNN, the default on newer processors, makes the TensorFlow peers fastest. tensorflow-addons
# needs `tf.keras` to be Keras 2.
bench: export TF_ENABLE_ONEDNN_OPTS ?= 1
bench: export TF_USE_LEGACY_KERAS = 1
bench: .venv/addons/installed
	@for backend in $(BACKENDS); do \
		KERAS_BACKEND=$$backend PYTHONPATH=.venv/addons:tests $(DEV)/python benchmarks/run.py $(ARGS) || exit; \
	done

bench-gpu: $(GPU_INSTALL)
	@for backend in $(GPU_BACKENDS); do \
		KERAS_BACKEND=$$backend $(GPU_PYTHON) benchmarks/gpu.py $(if $(REHEARSE),--rehearse) $(ARGS) \
		|| exit; \
	done

bench-xla: .venv-xla/installed
	KERAS_BACKEND=jax JAX_PLATFORMS=cpu KERASX_KERNELS=gpu .venv-xla/bin/python benchmarks/xla.py $(ARGS)

# XLA's compiler for CUDA, with the assembler that it calls, and none of NVIDIA's large libraries.
.venv-xla/installed: JAX := $(shell sed -n 's/^jax==//p' constraints.txt)
.venv-xla/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-xla
	.venv-xla/bin/$(PIP_INSTALL) -c constraints.txt -e ".[jax]" dm_pix jax-cuda13-plugin==$(JAX) \
		jax-cuda13-pjrt==$(JAX) "nvidia-cuda-nvcc==13.0.*" "nvidia-nvvm==13.0.*"
	touch $@

# Without constraints.txt, since each build of torch asks for its own version of Triton.
.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/$(PIP_INSTALL) -e ".[torch,testing,examples,text-examples,dev]" "jax[cuda13]"
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(DEV)/$(PIP_INSTALL) -c constraints.txt -e ".[tensorflow,$(EXTRAS)]"
	touch $@

.venv/addons/installed: .venv/installed
	$(DEV)/$(PIP_INSTALL) --no-deps --upgrade --target .venv/addons \
		tensorflow-addons==0.23.0 tf-keras==2.22.0 typeguard==2.13.3
	touch $@

.venv-flower/installed: pyproject.toml constraints-flower.txt
	$(PYTHON) -m venv .venv-flower
	.venv-flower/bin/$(PIP_INSTALL) -c constraints-flower.txt -e ".[flower,jax,testing]" pytest scikit-learn
	touch $@

.venv-%/installed: pyproject.toml constraints.txt
	$(if $(filter $*,$(BACKENDS)),,$(error BACKEND must be one of: $(BACKENDS)))
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/$(PIP_INSTALL) -c constraints.txt -e ".[$*,examples]"
	touch $@

clean:
	rm -rf .venv .venv-* .cache build demo-output site
