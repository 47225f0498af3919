#!/usr/bin/env bash
# Other versions of NVIDIA's and wgpu-native's headers cost at most their own back end.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"

configure() {
    exits "$1" cmake -S "$KILN_SOURCE_DIR" -B build -G "Unix Makefiles" -DKILN_CORE_ONLY=ON "${@:2}"
}

mkdir -p old/include
touch old/include/{webgpu,wgpu,nvrtc,cublasLt,cudnn}.h
echo '#define CUDA_VERSION 11080' >old/include/cuda.h
configure 0 -DKILN_CUDA_DIR="$scratch/old" -DKILN_WGPU_DIR="$scratch/old"
holds out 'without the CUDA back end.*older than CUDA 12'
holds out 'not those of version 27.*without the WebGPU back end'
lacks build/compile_commands.json 'backend/(cuda|webgpu)/device\.c'
configure 1 -DKILN_REQUIRE_CUDA=ON

cudnn=$(sed -n 's/^KILN_cudnn_INCLUDE:PATH=//p' "$KILN_BUILD_DIR/CMakeCache.txt")
if [ ! -f "$cudnn/cudnn_graph.h" ]; then
    echo "Skipped in part: there are no headers of cuDNN 9 to make those of 9.0 from"
    exit 0
fi
rm old/include/*
cp "$cudnn"/cudnn*.h old/include
sed -i '/CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP/d' old/include/cudnn_graph*.h
mapfile -t others < <(sed -nE 's/^(KILN_(cuda|nvrtc|cublasLt)_INCLUDE:)/-D\1/p' \
    "$KILN_BUILD_DIR/CMakeCache.txt")
# CMake searches the folders in the order of their headers, so cuda.h must come from here too.
ln -s "$(sed -n 's/^KILN_cuda_INCLUDE:PATH=//p' "$KILN_BUILD_DIR/CMakeCache.txt")/cuda.h" old/include
configure 0 -DKILN_REQUIRE_CUDA=ON "${others[@]}" -DKILN_cuda_INCLUDE="$scratch/old/include" \
    -DKILN_cudnn_INCLUDE="$scratch/old/include"
exits 0 env -u MAKEFLAGS make -C build src/backend/cuda/libraries/cudnn.c.o
