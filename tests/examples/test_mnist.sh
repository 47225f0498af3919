#!/usr/bin/env bash
# The MNIST example as a user runs it, on the first images of the sample.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"

# cut_idx NAME HEADER_BYTES ITEM_BYTES BLOCKS: keeps BLOCKS times 256 items.
cut_idx() {
    gzip -dc "$KILN_SOURCE_DIR/examples/data/mnist/$1.gz" >whole
    head -c $(($2 + $3 * $4 * 256)) whole >"data/$1"
    printf '%b' "\\x0$4\\x00" | dd of="data/$1" bs=1 seek=6 conv=notrunc status=none
}
mkdir data
cut_idx train-images-idx3-ubyte 16 784 2
cut_idx train-labels-idx1-ubyte 8 1 2
cut_idx t10k-images-idx3-ubyte 16 784 1
cut_idx t10k-labels-idx1-ubyte 8 1 1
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
refuses 1 'nowhere' "${mnist[@]}" --data nowhere
refuses 2 'epochs' "${mnist[@]}" --epochs 0
refuses 2 'exclude each other' "${mnist[@]}" --resume --overwrite
exits 0 "${mnist[@]}" --help
holds out '--download'
