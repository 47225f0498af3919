#!/usr/bin/env bash
# gpt2.sh BUILD: checks examples/gpt2 against transformers and tokenizers, on KILN_DEVICE.
set -euo pipefail
here=$(dirname "$0")
KILN_DEVICE=${KILN_DEVICE:-cpu} "$("$here/../../scripts/oracle_python.sh")" -B "$here/gpt2.py" "$1/examples/gpt2"
