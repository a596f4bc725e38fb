# Each target installs what it needs into .venv, so any of them works in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
KERNEL := $(wildcard src/xfleet/*/*.pyx src/xfleet/*/*.pxd)
PROTOS := $(wildcard src/xfleet/protos/*.proto)

# No cloud library may go looking for credentials.
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test lint protos benchmark clean

demo: $(VENV)/.product
	$(BIN)/xfleet run --config configs/demo.yaml

test: $(VENV)/.tools
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	rm -rf build/protos && mkdir -p build/protos
	$(BIN)/protoc -Isrc --python_out=build/protos --pyi_out=build/protos $(PROTOS)
	diff -r -x '*.proto' -x '__*' protos build/protos/xfleet/protos

protos: $(VENV)/.tools
	$(BIN)/protoc -Isrc --python_out=src --pyi_out=src $(PROTOS)

benchmark: $(VENV)/.tools
	$(BIN)/python -m benchmarks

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
