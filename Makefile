PYTHON ?= python3
# The index of PyTorch's CPU build. If it is empty, PyTorch comes from pip's default index.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
FUZZ_MEMORY_LIMIT_KB ?= 4000000

BIN := .venv/bin
# Bytecode is written on first import instead, for only the modules in use. Without it, every start takes three times
# as long.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends
UNIT_TEST_PACKAGES := fonts-dejavu-core fonts-liberation fonts-wqy-microhei redis-server tesseract-ocr
TEST_PACKAGES := $(UNIT_TEST_PACKAGES) chromium curl openssl prometheus
COMPOSE_TEST_PACKAGES := aardvark-dns buildah catatonit debootstrap iproute2 iptables netavark podman runc
# A warm-up fills the caches of converted models, compiled code and bytecode.
FILL_CACHES := $(BIN)/python -m compileall -q model service && $(BIN)/python -c \
	"import cv2, tpgsr.service.api.server, tpgsr.service.broker.consumer, tpgsr.service.cli, tpgsr.service.client; \
	from tpgsr.model import Pipeline; Pipeline(device='cpu').warm_up()"
# Two test processes with two OpenMP threads each would spend their time waiting for one another.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# With glibc's defaults, every large tensor is mapped and zeroed again, which slows training on a CPU.
TRAIN := MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=4000000000 $(BIN)/tpgsr-train

# Installs the Debian packages $(1) if one is missing. On other systems, only lists them.
define install_system_packages
@if ! command -v dpkg-query >/dev/null; then echo "Required system packages: $(1)"; \
elif [ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" != $(words $(1)) ]; \
then $(APT_INSTALL) $(1); fi
endef

.PHONY: serve install test test-unit test-compose test-packages lint fuzz soak recipes benchmark study fonts weights

serve: .venv/serve-installed
	$(BIN)/tpgsr serve

install: .venv/installed

test:
	$(MAKE) --jobs 2 lint test-packages
	$(PARALLEL_PYTEST)

test-unit: .venv/dev-installed
	$(call install_system_packages,$(UNIT_TEST_PACKAGES))
	$(PARALLEL_PYTEST) tests/unit

# Builds both images and runs docker-compose.yml on Podman. Needs root and Docker Compose; see docs/deployment.md.
test-compose: .venv/dev-installed
	$(call install_system_packages,$(COMPOSE_TEST_PACKAGES))
	TORCH_INDEX=$(or $(TORCH_INDEX),https://pypi.org/simple) tests/deployment/run.sh

test-packages:
	$(call install_system_packages,$(TEST_PACKAGES))

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/tpgsr
	for package in model service training; do ln -sfn ../../../$$package build/typing/tpgsr/$$package; done
	$(BIN)/mypy
	$(BIN)/lint-imports

# Generated input for the parsers. The data segment limit turns an unbounded allocation into a MemoryError.
fuzz: .venv/dev-installed
	ulimit -d $(FUZZ_MEMORY_LIMIT_KB) && OMP_NUM_THREADS=1 $(BIN)/pytest -m fuzz

# 100,000 requests through Redis and Celery, then ten times the service's capacity.
soak: .venv/dev-installed test-packages
	$(BIN)/pytest -m soak --capture=no

# Two training steps of each paper recipe, at its full size.
recipes: .venv/dev-installed test-packages
	$(BIN)/pytest -m full_size

# DATA is the dataset to time, in any format that `tpgsr-train evaluate` accepts.
benchmark: install test-packages
	$(PIP_INSTALL) --editable '.[judges,detect]' litserve onnx psutil
	$(BIN)/python -m benchmarks $(DATA)
	$(BIN)/python -m benchmarks.scaling $(DATA)
	$(BIN)/python -m benchmarks.runtimes

# The reduced study of both papers. TRAIN_PAIRS and TEST_PAIRS are TextZoom's datasets.
study: install fonts
	$(BIN)/python scripts/study.py $(TRAIN_PAIRS) $(TEST_PAIRS) --out runs/study

# The fonts and textures for synthetic data.
fonts:
	$(APT_INSTALL) $$(cat training/system-packages.txt) $$(command -v npm >/dev/null || echo npm)
	npm install --prefix ~/.local/share/tpgsr/fonts --ignore-scripts --no-audit --no-fund \
		$$(printf '@fontsource/%s ' $$(cat training/fontsource-packages.txt))

# Trains the bundled architecture from scratch on a GPU. DATA is a directory of labeled datasets.
weights: install fonts
	$(TRAIN) fit recognizers --data $(DATA) --out runs/recognizers
	$(TRAIN) fit tpgsr --data $(DATA) --out runs/tpgsr --from runs/recognizers
	$(TRAIN) fit refiner --data $(DATA) --out runs/refiner --from runs/tpgsr
	$(TRAIN) calibrate $(DATA) --checkpoint runs/refiner --recipe tpgsr --held-out 0.04 --synthetic 1500 --out runs/calibrated

$(BIN)/python:
	$(PYTHON) -m venv .venv

# On Linux, the default build of PyTorch brings several gigabytes of CUDA libraries, which need an NVIDIA driver.
.venv/torch-installed: constraints.txt | $(BIN)/python
	@if [ -n "$(TORCH_INDEX)" ] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then \
		$(PIP_INSTALL) --no-deps --retries 0 --timeout 5 --index-url $(TORCH_INDEX) torch 2>/dev/null || \
		echo "Cannot install PyTorch's CPU build from $(TORCH_INDEX). Installing the default build."; \
	fi
	$(PIP_INSTALL) --no-deps torch
	touch $@

.venv/serve-installed: pyproject.toml .venv/torch-installed
	$(PIP_INSTALL) --editable '.[detect]'
	$(FILL_CACHES)
	touch $@

.venv/installed: pyproject.toml .venv/torch-installed
	$(PIP_INSTALL) --editable '.[train,detect]'
	$(FILL_CACHES)
	touch .venv/serve-installed $@

.venv/dev-installed: pyproject.toml .venv/torch-installed
	$(PIP_INSTALL) --editable '.[dev]'
	$(FILL_CACHES)
	touch .venv/serve-installed .venv/installed $@
