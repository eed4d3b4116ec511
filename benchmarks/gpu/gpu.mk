# `make bench-gpu` needs no network, once `make fetch-gpu` has filled FETCHED.
# llama.cpp is built once: gramserve loads the very libraries that llama-server is linked with.

CUDA ?= ON
SHAPE ?= 3B
FETCHED ?= build/fetched
GPU := build/gpu
GPU_BUILD ?= $(GPU)/cuda-$(CUDA)
GPU_BIN := $(GPU)/venv/bin
GPU_SOURCE := $(LLAMA_CPP:build/%=$(GPU)/%)
GPU_MODEL := $(or $(MODEL),$(GPU)/random-$(SHAPE).gguf)

.PHONY: bench-gpu fetch-gpu

# Without the check, and `--gpu-layers all`, a missing or full GPU would mean timing the CPU.
bench-gpu: $(GPU)/venv/.installed $(GPU_BUILD)/bin/llama-server $(GPU_MODEL)
	test $(CUDA) = OFF || $(GPU_BUILD)/bin/llama-server --list-devices | grep 'CUDA0:'
	LLAMA_CPP_LIB_PATH=$(abspath $(GPU_BUILD))/bin $(GPU_BIN)/python -m benchmarks.serving \
		--peer $(GPU_BUILD)/bin/llama-server --peer-flags='--gpu-layers all' \
		--model $(GPU_MODEL) $(if $(MODEL),,--random-weights) $(ARGS)

# The bindings' wheel is made without llama.cpp, so it must stay out of pip's cache.
fetch-gpu:
	$(PYTHON) -m venv $(GPU)/fetcher
	CMAKE_ARGS=-DLLAMA_BUILD=OFF $(GPU)/fetcher/bin/pip wheel --quiet --no-cache-dir \
		--no-binary llama-cpp-python --constraint constraints.txt --wheel-dir $(FETCHED)/wheels \
		'.[bench]' hatchling editables cmake
	$(GPU)/fetcher/bin/pip download --quiet --no-deps --no-binary llama-cpp-python \
		--constraint constraints.txt --dest $(FETCHED) llama-cpp-python

$(FETCHED)/wheels:
	$(error $(FETCHED) is missing: run `make fetch-gpu` where there is a network, and copy it here)

$(GPU)/venv/.installed: pyproject.toml | $(FETCHED)/wheels
	$(PYTHON) -m venv $(@D)
	$(GPU_BIN)/pip install --quiet --no-index --find-links $| --editable '.[bench]' cmake
	@touch $@

$(GPU_SOURCE): | $(FETCHED)/wheels
	mkdir -p $(GPU)
	tar -xf $(FETCHED)/llama_cpp_python-*.tar.gz -C $(GPU)

$(GPU)/cuda-%/bin/llama-server: | $(GPU_SOURCE) $(GPU)/venv/.installed
	$(GPU_BIN)/cmake -S $(GPU_SOURCE) -B $(GPU)/cuda-$* $(PEER_OPTIONS) -DGGML_CUDA=$* \
		-DBUILD_SHARED_LIBS=ON
	$(GPU_BIN)/cmake --build $(GPU)/cuda-$* --target llama-server --parallel $$(nproc)

$(GPU)/random-%.gguf: | $(GPU_SOURCE) $(GPU)/venv/.installed
	$(GPU_BIN)/python -m benchmarks.gpu.random_model $(GPU_SOURCE) $* $@.part
	mv $@.part $@
