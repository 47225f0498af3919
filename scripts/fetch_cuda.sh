#!/usr/bin/env bash
# Puts NVIDIA's headers and NVRTC from conda-forge into .deps/cuda, or fails with one line.
#   --libraries  also cuBLASLt and cuDNN
#   --check      only tells, by its exit code, whether they are there or in a toolkit that fits
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=$root/.deps/cuda

# CUDA 12, since its programs also run with the drivers of CUDA 13.
packages=(cuda-cudart-dev_linux-64=12.9.79 cuda-crt-dev_linux-64=12.9.86 cuda-cccl_linux-64=12.9.27
    cuda-nvrtc-dev=12.9.86 cuda-nvrtc=12.9.86 libcublas-dev=12.9.2.10 libcudnn-dev=9.10.2.21)

has_header() {
    local folder
    for folder in "$target" "${CUDA_HOME:-/usr/local/cuda}" /usr/local /usr; do
        [ -f "$folder/include/$1" ] && return
    done
    compgen -G "/usr/include/*-linux-gnu/$1" >/dev/null
}

# Whether the installed toolkit is older than CUDA 12, or too new for a GPU of this machine.
toolkit_misfits() {
    local header=${CUDA_HOME:-/usr/local/cuda}/include/cuda.h version
    [ -f "$header" ] || header=/usr/include/cuda.h
    [ -f "$header" ] && [ ! -d "$target" ] || return 1
    version=$(awk '$1 == "#define" && $2 == "CUDA_VERSION" { print $3 }' "$header")
    [ "${version:-0}" -ge 12000 ] || return 0
    [ "$version" -ge 13000 ] &&
        [[ $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) =~ 7\.[02] ]]
}

is_there() {
    has_header cuda.h && has_header nvrtc.h && has_header cublasLt.h && has_header cudnn.h &&
        ! toolkit_misfits
}

give_up() {
    echo "Cannot fetch NVIDIA's headers and NVRTC for the CUDA back end: $1" >&2
    exit 1
}

case ${1:-} in
--check) is_there && exit 0 || exit 1 ;;
--libraries) packages+=(libcublas=12.9.2.10 libcudnn=9.10.2.21) ;;
"") if is_there; then exit 0; fi ;;
*) echo "usage: $0 [--libraries|--check]" >&2 && exit 2 ;;
esac

[ "$(uname -sm)" = "Linux x86_64" ] || give_up "on $(uname -sm), install a CUDA toolkit and cuDNN"
tool=$(type -P micromamba mamba conda | head -n 1) || true
[ -n "$tool" ] || give_up "it needs micromamba or conda; see docs/internals/cuda.md#what-it-needs"

echo "Fetching NVIDIA's files, under NVIDIA's licence, from conda-forge into .deps/cuda"
mkdir -p "$root/.deps"
work=$(mktemp -d "$root/.deps/fetch-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
"$tool" create -y -q -p "$PWD/env" --override-channels -c conda-forge --no-deps "${packages[@]}" \
    >log 2>&1 || give_up "$(tail -n 1 log)"

# The folder appears in one rename, so an interrupted fetch is simply done again.
mkdir -p cuda/lib
mv env/targets/x86_64-linux/include cuda/
mv env/include/cudnn*.h cuda/include/
find env/targets/x86_64-linux/lib env/lib -maxdepth 1 -name 'lib*.so.*' ! -name '*.alt.*' \
    ! -lname '*/*' -exec cp -P {} cuda/lib/ \;
rm -rf "$target"
mv cuda "$target"
