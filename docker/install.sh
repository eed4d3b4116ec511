#!/bin/sh
# Usage: install.sh FOLDER ENVIRONMENT [EXTRAS]
# Installs this checkout in a new environment, with the wheel that build-llama.sh left in FOLDER.
set -eu

python3 -m venv "$2"
"$2/bin/pip" install --constraint constraints.txt "$1"/llama_cpp_python-*.whl ".${3:+[$3]}"
