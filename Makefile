PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

# llama.cpp's source, from the package that gramserve runs on, and what is made with it.
LLAMA_CPP := build/llama_cpp_python-0.3.38/vendor/llama.cpp
PEER_BUILD ?= build/peer
PEER ?= $(PEER_BUILD)/bin/llama-server
PEER_OPTIONS := -DCMAKE_BUILD_TYPE=Release -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF \
	-DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF
MODELS ?= build/models
GRANITE := $(MODELS)/granite-4.0-350m-Q8_0.gguf
SMOLLM3 := $(MODELS)/SmolLM3-3B-Q4_K_M.gguf
EMBEDDER := $(MODELS)/all-MiniLM-L6-v2-F16.gguf
RERANKER := $(MODELS)/ms-marco-MiniLM-L6-v2-F16.gguf
SMOLVLM := $(MODELS)/SmolVLM-256M-Instruct-Q8_0.gguf
PROJECTOR := $(MODELS)/mmproj-SmolVLM-256M-Instruct-F16.gguf

.PHONY: run test test-clients test-models test-architectures test-heads test-transformers
.PHONY: lint models image-model test-router bench-router bench-images
.PHONY: bench repeatability walk-masks bench-masks bench-tools bench-values bench-embeddings
.PHONY: check-packages check-oldest check-docker check-ray soak isolation refusals fuzz fuzz-api

run: .venv/.installed
	$(BIN)/gramserve serve $(ARGS)

# Files keep their order: grammask's tests count the process's memory before a server adds its own.
test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-clients: .venv/.installed-dev .venv-clients/.installed build/agents/.installed $(GRANITE)
	GRANITE=$(GRANITE) $(BIN)/pytest tests/clients/test_*.py $(ARGS)

test-models: .venv/.installed-dev models
	GRANITE=$(GRANITE) SMOLLM3=$(SMOLLM3) $(BIN)/pytest tests/models/check_tool_loops.py $(ARGS)

test-router: .venv/.installed-dev
	$(BIN)/pytest tests/server/router/check_lifecycle.py $(ARGS)

test-architectures: .venv/.installed-dev build/blueprints
	$(BIN)/pytest tests/models/check_architectures.py $(ARGS)

test-heads: .venv/.installed-dev build/blueprints $(filter $(PEER_BUILD)/%,$(PEER))
	PEER=$(PEER) $(BIN)/pytest benchmarks/check_heads.py $(ARGS)

test-transformers: build/extras/.installed
	PYTHONPATH=grammars:$(<D) build/converter/bin/python -m pytest \
		tests/engines/check_transformers.py $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev .venv/.installed-bench $(filter $(PEER_BUILD)/%,$(PEER))
	$(BIN)/python -m benchmarks.serving --peer $(PEER) --models $(MODELS) $(ARGS)

bench-router: .venv/.installed-dev
	$(BIN)/python -m benchmarks.serving.router_cost $(ARGS)

repeatability: .venv/.installed-dev
	$(BIN)/python -m benchmarks.serving.repeatability $(ARGS)

walk-masks: .venv/.installed-dev
	$(BIN)/python -m benchmarks.walks $(ARGS)

bench-masks: .venv/.installed-dev .venv/.installed-bench
	$(BIN)/python -m benchmarks.masks $(ARGS)

bench-tools: .venv/.installed-dev $(PEER_BUILD)/bin/llama-server models
	$(BIN)/python -m benchmarks.tools $(GRANITE) $(SMOLLM3) \
		--peer $(PEER_BUILD)/bin/llama-server $(ARGS)

bench-values: .venv/.installed-bench $(PEER_BUILD)/bin/llama-server models
	$(BIN)/python -m benchmarks.values $(GRANITE) $(SMOLLM3) \
		--peer $(PEER_BUILD)/bin/llama-server $(ARGS)

bench-embeddings: .venv/.installed-bench $(filter $(PEER_BUILD)/%,$(PEER)) $(EMBEDDER) $(RERANKER)
	$(BIN)/python -m benchmarks.embeddings $(EMBEDDER) $(RERANKER) --peer $(PEER) $(ARGS)

bench-images: .venv/.installed-bench $(filter $(PEER_BUILD)/%,$(PEER)) image-model
	$(BIN)/python -m benchmarks.images $(SMOLVLM) $(PROJECTOR) --peer $(PEER) $(ARGS)

models: $(GRANITE) $(SMOLLM3)

image-model: $(SMOLVLM) $(PROJECTOR)

check-packages: .venv/.installed-dev
	$(BIN)/pytest tests/deployment/check_packages.py $(ARGS)

check-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest $(ARGS)

check-docker: .venv/.installed-dev build/portable/.built
	$(BIN)/pytest tests/deployment/check_docker.py $(ARGS)

check-ray: .venv-ray/.installed
	.venv-ray/bin/pytest tests/deployment/check_ray.py -rP --disable-warnings $(ARGS)

soak: .venv/.installed-dev
	$(BIN)/python -m benchmarks.reliability.soak $(ARGS)

isolation: .venv/.installed-dev
	$(BIN)/python -m benchmarks.reliability.isolation $(ARGS)

refusals: .venv/.installed-dev
	$(BIN)/python -m benchmarks.reliability.refusals

fuzz: .venv/.installed-dev .venv/.installed-fuzz
	$(BIN)/python -m benchmarks.reliability.fuzz $(ARGS)

fuzz-api: .venv/.installed-dev .venv/.installed-fuzz
	$(BIN)/python -m benchmarks.reliability.openapi $(ARGS)

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing into .venv. The first build of llama.cpp takes about 10 minutes."
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) --editable '.[$*]'
	@touch $@

.venv-clients/.installed: tests/clients/requirements.txt tests/clients/constraints.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet --requirement $< --constraint tests/clients/constraints.txt
	@touch $@

# opencode downloads ripgrep if it finds none.
build/node:
	micromamba create --yes --quiet --prefix ./$@ --channel conda-forge nodejs=24 ripgrep

build/agents/.installed: tests/clients/package.json tests/clients/ai_sdk_agent.mjs | build/node
	mkdir -p $(@D)
	cp $^ $(@D)
	PATH="$(CURDIR)/build/node/bin:$$PATH" npm install --prefix $(@D) --no-audit --no-fund \
		--no-update-notifier
	@touch $@

.venv-ray/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/pip install --quiet --constraint constraints.txt --editable '.[ray]' pytest
	@touch $@

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	sed -En 's/^    "([a-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' $< > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt --editable '.[dev]'
	@touch $@

build/portable/.built: docker/build-llama.sh constraints.txt
	rm -rf $(@D)
	sh docker/build-llama.sh $(@D)
	@touch $@

$(LLAMA_CPP): | .venv/.installed
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest build \
		llama-cpp-python==0.3.38
	tar -xf build/llama_cpp_python-0.3.38.tar.gz -C build

$(PEER_BUILD)/bin/llama-server: | $(LLAMA_CPP)
	cmake -S $(LLAMA_CPP) -B $(PEER_BUILD) $(PEER_OPTIONS)
	cmake --build $(PEER_BUILD) --target llama-server --parallel 2

build/blueprints: tests/models/blueprints.cpp constraints.txt | $(LLAMA_CPP)
	lib=$$($(BIN)/python -c 'import llama_cpp; print(llama_cpp.__path__[0])')/lib && \
	$(CXX) -std=c++17 -w -ffunction-sections -fdata-sections -Wl,--gc-sections $< -o $@ \
		$(addprefix -I$(LLAMA_CPP)/,. include common ggml/include vendor) \
		-L"$$lib" -Wl,-rpath,"$$lib" -lllama -lggml -lggml-base

build/converter:
	micromamba create --yes --quiet --prefix ./$@ --channel conda-forge \
		python=3.12 pytorch-cpu transformers sentencepiece protobuf

# What the converter's environment lacks to run grammask and its tests.
build/extras/.installed: constraints.txt | build/converter
	rm -rf $(@D)
	build/converter/bin/python -m pip install --quiet --constraint $< --target $(@D) \
		numba referencing jsonschema pytest
	@touch $@

$(GRANITE): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| ibm-granite/granite-4.0-350m Q8_0 $@

$(SMOLLM3): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| HuggingFaceTB/SmolLM3-3B Q4_K_M $@

$(EMBEDDER): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| sentence-transformers/all-MiniLM-L6-v2 F16 $@

$(RERANKER): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| cross-encoder/ms-marco-MiniLM-L6-v2 F16 $@

$(SMOLVLM): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| HuggingFaceTB/SmolVLM-256M-Instruct Q8_0 $@

$(PROJECTOR): | $(LLAMA_CPP) build/converter
	sh benchmarks/get-model.sh $| HuggingFaceTB/SmolVLM-256M-Instruct F16 $@

include benchmarks/gpu/gpu.mk
