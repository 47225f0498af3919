#!/usr/bin/env bash
# kiln inspect and kiln convert.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
kiln=$KILN_BUILD_DIR/kiln
fixtures=$KILN_SOURCE_DIR/tests/weights/fixtures

exits 0 "$kiln" inspect "$fixtures/foreign/views.pt"
holds out '^model.strided +f32 \[2, 3\]$'
holds out '^10 tensors, 27 values, 92 bytes$'
holds out '^  epoch: -7$'
exits 0 "$kiln" inspect --json "$fixtures/one_tensor.safetensors"
holds out '^\{"tensors": \[\{"name": "w", "dtype": "f32", "shape": \[1, 3\]\}\], "metadata": \{"epoch": "7"\}\}$'

exits 0 "$kiln" convert "$fixtures/foreign/views.pt" a.safetensors --only 'model.*' --skip '*ed' \
    --rename 'model.*=net.*' --dtype=bf16 --checksum
exits 0 "$kiln" inspect a.safetensors
holds out '^net.offset +bf16 \[2\]$'
holds out '^3 tensors'
exits 0 "$kiln" convert "$fixtures/one_tensor.safetensors" a.pt --transpose w --rename $'w=\e[2J\n\x7f'
exits 0 "$kiln" inspect a.pt
holds out '^\\x1b\[2J\\x0a\\x7f  f32 \[3, 1\]$'
exits 0 "$kiln" inspect --json a.pt
lacks out '[[:cntrl:]]'

{
    printf '\x93NUMPY\x01\x00\x36\x00%-54s' "{'descr':'<f4','fortran_order':False,'shape':(2,64)}"
    head -c 512 /dev/zero
} >matrix.npy
exits 0 "$kiln" convert matrix.npy small.safetensors --quantize int4 --block-size 64
exits 0 "$kiln" inspect small.safetensors
holds out '^tensor.int4_v1 +i32 \[2, 8\]$'
holds out '^tensor.scales +f32 \[2, 1\]$'
refuses 1 "no floating-point matrix" "$kiln" convert matrix.npy b.pt --quantize int8 --keep-float 't*'

# A model that adds the initialiser w, f32 [2], to its input x. Its content tells what it is.
port() { printf '%b' "$1\\x0f\\x0a\\x01$2\\x12\\x0a\\x0a\\x08\\x08\\x01\\x12\\x04\\x0a\\x02\\x08\\x02"; }
{
    printf '\x08\x08\x42\x02\x10\x11\x3a\x45\x0a\x0e\x0a\x01x\x0a\x01w\x12\x01y\x22\x03Add'
    printf '\x2a\x11\x08\x02\x10\x01\x42\x01w\x4a\x08\x00\x00\x80\x3f\x00\x00\x00\x40'
    port '\x5a' x
    port '\x62' y
} >model
exits 0 "$kiln" inspect model
holds out '^ONNX model, opset 17$'
holds out '^  x  f32 \[2\]$'
holds out '^  Add  1$'
exits 0 "$kiln" inspect --json model
holds out '"operators": \[\{"name": "Add", "count": 1, "supported": true\}\]'
described=$KILN_SOURCE_DIR/tests/onnx/fixtures/models/described.onnx
exits 0 "$kiln" inspect "$described"
holds out '^Model version: 7$'
holds out '^Description: Two.+lines.+2J$'
holds out '^  rate: 22050$'
! grep -q '[[:cntrl:]]' out || fail "a control character of the model reached the terminal"
exits 0 "$kiln" inspect --json "$described"
holds out '"metadata": \{"rate": "22050", "\\u001B]0;key\\u0007": "a\\nb"\}'
exits 0 "$kiln" convert model model.npz --dtype f16
exits 0 "$kiln" inspect model.npz
holds out '^w  f16 \[2\]$'

for file in "$fixtures"/damaged/*; do
    refuses 1 "^kiln: cannot load " "$kiln" inspect "$file"
    lacks err '[[:cntrl:]]'
done
exits 0 "$kiln" inspect --skip-unknown-objects "$fixtures/foreign/namespace.pt"
refuses 1 "No such file" "$kiln" convert absent b.pt
refuses 1 "leave no tensor" "$kiln" convert a.pt b.pt --only nothing
refuses 1 "has no tensor" "$kiln" convert --skip-unknown-objects "$fixtures/damaged/command.pt" b.pt
refuses 1 '"complex" has the type C64' "$kiln" convert "$fixtures/foreign/strange.safetensors" b.pt
exits 0 "$kiln" convert "$fixtures/foreign/strange.pt" w.safetensors --only w --no-checksum
lacks w.safetensors kiln.checksum
exits 0 "$kiln" inspect "$fixtures/foreign/strange.pt"
holds out '^complex +unsupported \[2\]$'
refuses 1 "does not fit f16" "$kiln" convert "$fixtures/foreign/float8.pt" b.pt --dtype f16
refuses 1 "no name in C" "$kiln" convert a.pt b.c --symbol 'a b'
refuses 2 "a file must follow" "$kiln" inspect
refuses 2 "two files must follow" "$kiln" convert a.pt
refuses 2 "names no format" "$kiln" convert a.pt b.onnx
refuses 2 "expected f16" "$kiln" convert a.pt b.pt --dtype i8
refuses 2 "a value must follow" "$kiln" convert a.pt b.pt --skip
refuses 2 "need '--quantize'" "$kiln" convert a.pt b.pt --block-size 32
[ ! -e b.pt ] || fail "a failed conversion left a file"

# C source, in a program that links only the core.
exits 0 "$kiln" convert "$fixtures/types.safetensors" weights.c --rename 'bool="??/é'
exits 0 "$kiln" convert "$fixtures/one_tensor.safetensors" one.c --rename w=weight --symbol one
cat >main.c <<'END'
#include <kiln/core.h>
extern const kn_embedded_weights one;
int main(void) {
    kn_module *layer = kn_linear_new(KN_ROOT, "layer", 3, 1, &(kn_linear_options){.no_bias = true});
    if (kn_module_load_embedded(layer, &one) != KN_OK) return 1;
    const kn_scope scope = kn_scope_open();
    kn_print(kn_forward(layer, kn_ones(KN_SHAPE(3), NULL)));
    kn_scope_close(scope);
    kn_module_free(layer);
    return 0;
}
END
exits 0 "$CC" -std=c11 -Wall -Wextra -Wpedantic -Werror ${KILN_SANITIZE:+"-fsanitize=$KILN_SANITIZE"} \
    -I"$KILN_SOURCE_DIR/include" main.c one.c weights.c -o embedded \
    -L"$KILN_BUILD_DIR" -Wl,-rpath,"$KILN_BUILD_DIR" -lkiln-core
exits 0 ./embedded
holds out '2\.5'
