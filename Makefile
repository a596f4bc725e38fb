# Each target installs what it needs into .venv, so any of them works in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
# One worker more than there are cores, since tests often wait for a process or a server.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal
KERNEL := $(wildcard src/xfleet/*/*.pyx src/xfleet/*/*.pxd)
PROTOS := $(wildcard src/xfleet/protos/*.proto)

# No cloud library may go looking for credentials.
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true
# NumPy's idle threads would spin on the core that the other half of the tests needs.
export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test test-slow test-engines test-oldest-beam lint docs protos benchmark fuzz image clean

demo: $(VENV)/.product
	$(BIN)/xfleet run --config configs/demo.yaml

test: $(VENV)/.tools
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.tools
	$(PYTEST) -m slow

# The oldest Beam that pyproject.toml allows, in front of the newest, which is in the environment.
OLDEST_BEAM := $(VENV)/oldest-beam
test-oldest-beam: $(VENV)/.tools
	$(INSTALL) --target $(OLDEST_BEAM) --no-deps apache-beam==2.74.0
	PYTHONPATH=$(abspath $(OLDEST_BEAM)) $(PYTEST) -m 'not slow' \
	  tests/pipelines tests/transforms tests/cloud/test_dataflow.py

# Prism and Flink listen on every interface, so they get a network namespace of their own.
test-engines: $(VENV)/.tools .engines/prism .engines/flink
	unshare --map-root-user --net --uts sh -c \
	  'ip link set lo up && hostname localhost && $(BIN)/pytest tests/engines/test_*.py'

.engines/prism:
	GOBIN=$(CURDIR)/.engines go install github.com/apache/beam/sdks/v2/go/cmd/prism@v2.78.0

.engines/flink: tests/engines/pom.xml
	rm -rf $@
	mvn --batch-mode --quiet -f $< dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$@.new
	mv $@.new $@

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	rm -rf build/protos && mkdir -p build/protos
	$(BIN)/protoc -Isrc --python_out=build/protos --pyi_out=build/protos $(PROTOS)
	diff -r -x '*.proto' -x '__*' protos build/protos/xfleet/protos

docs: $(VENV)/.product
	$(BIN)/python scripts/document_views.py
	$(BIN)/python scripts/document_api.py

protos: $(VENV)/.tools
	$(BIN)/protoc -Isrc --python_out=src --pyi_out=src $(PROTOS)

benchmark: $(VENV)/.tools
	$(BIN)/python -m benchmarks

# A build of the kernel under AddressSanitizer and UBSan, apart from the installed one.
FUZZ_SECONDS ?= 600
FUZZ_SEED ?= 0
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
fuzz: $(VENV)/.tools
	CFLAGS="$(SANITIZE) -fno-wrapv -g1" LDFLAGS="$(SANITIZE)" $(BIN)/python setup.py --quiet \
	  build --build-base build/fuzz --build-lib build/fuzz/lib
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/fuzz/lib \
	  $(BIN)/python -m tests.fuzz.target $(FUZZ_SECONDS) $(FUZZ_SEED)

# For workers. They must have the Python and the Beam of this environment, which launches the job.
BASE_IMAGE := import sys, apache_beam as beam; \
  print("apache/beam_python%d.%d_sdk:" % sys.version_info[:2] + beam.__version__)
IMAGE ?= xfleet
image: $(VENV)/.product
	docker build --tag $(IMAGE) --build-arg BASE=$$($(BIN)/python -c '$(BASE_IMAGE)') .

clean:
	rm -rf $(VENV) build out src/*.egg-info src/xfleet/*/*.so

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.product: pyproject.toml setup.py $(KERNEL) | $(BIN)/uv
	$(INSTALL) --reinstall-package xfleet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --editable '.[gcp,aws,hlo]' --group test --group lint
	touch $@
