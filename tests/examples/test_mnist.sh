#!/usr/bin/env bash
# The MNIST example as a user runs it, on the first images of the sample.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"

# shellcheck source=tests/support/small_mnist.sh
source "$KILN_SOURCE_DIR/tests/support/small_mnist.sh"
mnist=("$KILN_BUILD_DIR/examples/mnist" --data data --learning-rate 3e-3 --seed 7)

exits 0 "${mnist[@]}" --out unbroken --epochs 2 <&-
holds out '^Validation accuracy: [6-9][0-9]\.'
holds out '^  reads [0-9] '
holds out '@@'
lacks out $'\033'
holds unbroken/config.json '"seed": 7'

exits 0 "${mnist[@]}" --epochs 1
exits 0 "${mnist[@]}" --epochs 2 --resume --workers 0
holds out 'Resumed from runs/mnist-1/'
cmp runs/mnist-1/model.safetensors unbroken/model.safetensors
cmp runs/mnist-1/metrics.jsonl unbroken/metrics.jsonl

refuses 1 'holds an earlier run' "${mnist[@]}" --out unbroken
refuses 1 'seed 7, not 8' "${mnist[@]}" --out unbroken --resume --seed 8
exits 0 "${mnist[@]}" --out unbroken --epochs 2 --resume --allow-changes --batch-size 32
holds unbroken/experiment.log 'had batch size 64, not 32'
refuses 1 'nowhere' "${mnist[@]}" --data nowhere
refuses 2 'epochs' "${mnist[@]}" --epochs 0
refuses 2 'exclude each other' "${mnist[@]}" --resume --overwrite
exits 0 "${mnist[@]}" --help
holds out '--download'
