#!/usr/bin/env bash
# The custom-op example as a user runs it, also on WebGPU if that is there.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
example=$KILN_BUILD_DIR/examples/custom_op

learns() {
    exits 0 "$@" "$example" --epochs 1 --prototypes 24
    holds out "within .* of the formula"
    awk '/the prototypes/ { model = $NF + 0 } /commonest/ { baseline = $NF + 0 }
         END { exit !(model > 60 && baseline < 15) }' out || fail "it did not learn: $(cat out)"
}

learns env
refuses 1 "missing" "$example" --data missing
if [ -z "$KILN_SANITIZE" ] && KILN_DEVICE=webgpu "$KILN_BUILD_DIR/with_device" /bin/true; then
    learns env KILN_DEVICE=webgpu
else
    echo "The WGSL kernel was not run."
fi
