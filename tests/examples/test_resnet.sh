#!/usr/bin/env bash
# The ResNet example as a user runs it, on a tiny model with random weights.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
export HF_HUB_OFFLINE=1 HF_HUB_CACHE=$PWD/cache
resnet=$KILN_BUILD_DIR/examples/resnet
tiny=$KILN_SOURCE_DIR/tests/examples/fixtures/resnet

printf 'name%d\n' 0 1 2 3 4 5 6 >names
exits 0 "$resnet" --model "$tiny" --size 64 --classes names --logits logits.npy
diff out "$tiny/expected.txt" || fail "the answer is not PyTorch's"
exits 0 "$KILN_BUILD_DIR/kiln" inspect logits.npy
holds out 'f32 \[1, 7\]'

mkdir pickled other
exits 0 "$KILN_BUILD_DIR/kiln" convert "$tiny" pickled/pytorch_model.bin
exits 0 "$resnet" --model pickled --size 64 --classes names
diff out "$tiny/expected.txt" || fail "the pickled model gives another answer"

exits 0 "$resnet" --help
refuses 2 "--size" "$resnet" --size 3
refuses 1 "cache of timm/resnet18.a1_in1k has no weights" "$resnet"
refuses 1 "neither a PNG nor a JPEG" "$resnet" --model "$tiny" --image names
refuses 1 "cannot read a name" "$resnet" --model "$tiny" --size 32 --classes absent
cp "$KILN_SOURCE_DIR/tests/weights/fixtures/network.safetensors" other/model.safetensors
refuses 1 "not the weights of a ResNet" "$resnet" --model other
