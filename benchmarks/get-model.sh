#!/bin/sh
# Makes a GGUF file of a model whose architecture gramserve's own converter does not take.
# Usage: get-model.sh LLAMA_CPP_SOURCE CONVERTER_ENVIRONMENT REPOSITORY QUANTIZATION OUTPUT
# An OUTPUT whose name starts with mmproj gets the model's projector for images.
set -eu
source=$1 converter=$2 repository=$3 quantization=$4 output=$5

mkdir -p "$(dirname "$output")"
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT

.venv/bin/hf download --quiet "$repository" --local-dir "$work/${repository#*/}" \
    --include '*.safetensors' --include '*.json' --include '*.jinja' --include '*.txt'
convert() {
    "$converter/bin/python" "$source/convert_hf_to_gguf.py" "$work/${repository#*/}" "$@"
}
case $(basename "$output") in mmproj*)
    convert --mmproj --outtype "$(echo "$quantization" | tr A-Z a-z)" --outfile "$work/mmproj.gguf"
    mv "$work/mmproj.gguf" "$output"
    exit
esac
convert --outtype bf16 --outfile "$work/whole.gguf"
.venv/bin/python - "$work/whole.gguf" "$work/quantized.gguf" "$quantization" <<'END'
import os
import sys

import llama_cpp

whole, quantized, quantization = sys.argv[1:]
params = llama_cpp.llama_model_quantize_default_params()
params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quantization}")
sys.exit(llama_cpp.llama_model_quantize(os.fsencode(whole), os.fsencode(quantized), params))
END
mv "$work/quantized.gguf" "$output"
