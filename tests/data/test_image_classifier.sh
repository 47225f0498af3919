#!/usr/bin/env bash
# Runs the image_classifier example end to end.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
example=$KILN_BUILD_DIR/examples/image_classifier

exits 0 "$example" --epochs 8 --size 16 --learning-rate 1e-2
holds out "^Class 3, zero: "
holds out "on 40 held-out images"
awk '/the model/ { model = $NF + 0 } /the most common class/ { common = $NF + 0 }
     END { exit !(model >= 75 && common > 0 && common <= 25) }' out ||
    fail "the model does not beat the baseline: $(cat out)"

mkdir own
cp -r "$KILN_SOURCE_DIR"/tests/data/fixtures/images/png own/
refuses 1 'has one class, "png"' "$example" --data own
cp -r "$KILN_SOURCE_DIR"/tests/data/fixtures/images/jpeg own/
for workers in 0 3; do
    exits 0 "$example" --data own --epochs 1 --size 16 --flip --workers $workers --out $workers
done
cmp 0/model.safetensors 3/model.safetensors || fail "the workers changed the model"

head -c 100 own/png/mode_rgb.png >own/png/cut.png
refuses 1 "own/png/cut.png: damaged PNG" "$example" --data own
