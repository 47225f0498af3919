#!/usr/bin/env bash
# Which NVRTC a GPU gets, and what becomes of the default device when none serves it.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
emulator=$KILN_BUILD_DIR/cuda-emulator/libcuda_emulator.so
if [ ! -f "$emulator" ] || [ -n "$KILN_SANITIZE" ]; then
    echo "Skipped: it needs the CUDA emulator, and the sanitizers cannot follow copies of it"
    exit 77
fi

cat >square.c <<'END'
#include <kiln/core.h>
#include <stdio.h>
int main(void) {
    float y = 0;
    kn_scope_open();
    if (kn_read_f32(kn_square(kn_from_f32((float[]){3}, KN_SHAPE(1), NULL)), &y, 1) != KN_OK)
        fputs(kn_error_message(), stderr);
    return y != 9;
}
END
program=./square
"$CC" -I"$KILN_SOURCE_DIR/include" square.c "$KILN_BUILD_DIR/libkiln-core.a" -pthread -ldl -lm -o square

mkdir nvidia
cp "$emulator" nvidia/libcuda.so.1
for name in cublasLt.so.12 cublasLt.so.13 cudnn_graph.so.9; do ln -s libcuda.so.1 "nvidia/lib$name"; done
for major in 12 13; do
    cp "$emulator" "nvidia/libnvrtc.so.$major"
    builtins=libnvrtc-builtins.so.$major.9
    echo 'int builtins;' | "$CC" -shared -x c - -Wl,-soname,$builtins -o "nvidia/$builtins"
done
unset KILN_DEVICE
export KILN_CUDA_PATH=$scratch/nvidia KILN_WGPU_LIBRARY=/missing KILN_CACHE_DIR=''
export KILN_EMULATOR_DRIVER=13000

exits 0 "$KILN_BUILD_DIR/kiln" devices
holds out '^cuda:0 \(default\).*NVRTC 13'

# A V100, which NVRTC 13 does not know. Each kernel also needs NVRTC's builtins.
export KILN_EMULATOR_CAPABILITY=70
exits 0 "$KILN_BUILD_DIR/kiln" devices
holds out '^cuda:0 \(default\).*NVRTC 12'
exits 0 env KILN_LOG=info "$program"
holds err 'CUDA kernels'

# Now every NVRTC is version 13.
ln -sf libnvrtc.so.13 nvidia/libnvrtc.so.12
advice='there is a GPU.*capability 7\.0.*libnvrtc\.so\.12.*KILN_DEVICE=cpu'
refuses 1 "$advice" "$KILN_BUILD_DIR/kiln" devices
exits 1 "$program"
holds err "$advice"
exits 0 env KILN_DEVICE=cpu "$program"

# And now none is NVRTC at all.
for major in 12 13; do ln -sf libnvrtc-builtins.so.13.9 "nvidia/libnvrtc.so.$major"; done
refuses 1 'there is a GPU.*libnvrtc\.so\.12\) was not found' "$KILN_BUILD_DIR/kiln" devices
