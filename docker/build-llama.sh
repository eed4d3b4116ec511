#!/bin/sh
# Usage: build-llama.sh FOLDER [CMAKE_OPTION...]
# Builds a llama-cpp-python wheel that does not depend on the processor that built it.
set -eu
folder=$1
shift

# x86-64-v3, spelled out because SOURCE_DATE_EPOCH turns ggml's defaults off. Arm ignores these.
baseline="-DGGML_NATIVE=OFF -DGGML_SSE42=ON -DGGML_AVX=ON -DGGML_AVX2=ON -DGGML_BMI2=ON"
baseline="$baseline -DGGML_FMA=ON -DGGML_F16C=ON"
unused="-DLLAMA_OPENSSL=OFF"

python3 -m venv "$folder/builder"
# pip's cache ignores CMAKE_ARGS, so it could hand back a native build.
CMAKE_ARGS="$baseline $unused $*" "$folder/builder/bin/pip" wheel \
    --no-cache-dir --no-deps --no-binary llama-cpp-python \
    --constraint constraints.txt --wheel-dir "$folder" llama-cpp-python
