#!/usr/bin/env bash
# platforms.sh BUILD [PLATFORM...]: builds the core for small, arm, wasm and windows in
# build-platforms/, and runs what can run here. BUILD holds a native build with the programs.
set -euo pipefail
build=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
root=$PWD
out=$root/build-platforms
jobs=${JOBS:-$(nproc)}
export KILN_DEVICE=cpu
export NODE_PATH=/usr/share/nodejs # Debian's emscripten finds its modules there.
lean=(-DKILN_WITH_THREADS=OFF -DKILN_WITH_FILES=OFF "-DKILN_MNIST_WEIGHTS=$out/weights.c")

train() {
    [ ! -f "$out/weights.c" ] || return 0
    "$build/examples/mnist" --out "$out/mnist" --overwrite --epochs 4 --plain | grep '^Validation'
    "$build/kiln" convert "$out/mnist/model.safetensors" "$out/weights.c"
}

# compile PLATFORM CMAKE_OPTION...
compile() {
    cmake -S . -B "$out/$1" -G Ninja --log-level=WARNING -DKILN_CORE_ONLY=ON -DKILN_WITH_GPU=OFF \
        -DKILN_WERROR=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O1 "${@:2}"
    cmake --build "$out/$1" --parallel "$jobs"
}

run_tests() { ctest --test-dir "$out/$1" --parallel "$jobs" --output-on-failure --no-tests=error; }

platform_small() {
    train
    compile small "${lean[@]}" -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_C_COMPILER=musl-gcc
    CC=musl-gcc bash tests/platforms/check_small.sh "$root" "$out/small" "$out/weights.c"
}

platform_arm() {
    compile arm -DKILN_BUILD_TESTS=ON --toolchain "$root/cmake/toolchains/aarch64-linux.cmake"
    run_tests arm
    # The toolchain's processor has plain NEON. These add the dot product, and then i8mm.
    for processor in neoverse-n1 max; do
        qemu-aarch64 -cpu "$processor" -L /usr/aarch64-linux-gnu "$out/arm/cpu_tests" test_cpu_products
    done
}

platform_wasm() {
    train
    compile wasm "${lean[@]}" -DKILN_BUILD_TESTS=ON -DCMAKE_CROSSCOMPILING_EMULATOR=node \
        --toolchain "$(em-config EMSCRIPTEN_ROOT)/cmake/Modules/Platform/Emscripten.cmake"
    run_tests wasm
    node tests/platforms/drive_page.js "$out/wasm/examples/embedded/index.html" "$out/page.png"
}

platform_windows() {
    compile windows --toolchain "$root/cmake/toolchains/windows-mingw.cmake"
    if x86_64-w64-mingw32-objdump -p "$out/windows/libkiln-core.dll" | grep 'DLL Name' |
        grep -viE 'kernel32|msvcrt'; then
        echo "The core needs more than Windows' own libraries." >&2 && exit 1
    fi
}

[ $# -gt 0 ] || set -- small arm wasm windows
mkdir -p "$out"
for platform in "$@"; do
    declare -F "platform_$platform" >/dev/null || { echo "no platform is called $platform" >&2 && exit 2; }
    echo "== $platform"
    "platform_$platform"
    echo "== $platform passed"
done
