#!/usr/bin/env bash
# Puts conda-forge's build of wgpu-native and its headers into .deps/wgpu, or fails with one line.
# With --check it only tells, by its exit code, whether they are there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
target=$root/.deps/wgpu

version=27.0.4.0
headers_version=0.0.0.2024.11.12.bac5208
channel=${KILN_CONDA_CHANNEL:-}
packages=("linux-64/wgpu-native-$version-h10efecc_0.conda"
    "noarch/webgpu-headers-$headers_version-h707e725_0.conda")
package_hashes="\
a4fe4bc45c9942b6d40cfa7cdf26b2383d0baca7ff7e4452b7940ce6ae0f8168  ${packages[0]##*/}
a5a2f936022d12868b621b494c0c66871dbdf5be07e58d6fec663b5328a1aa19  ${packages[1]##*/}"
file_hashes="\
a6fccf7f9f2fa674d1adfe4f6ea89784a876395b2307bfc2b06f2e77cf6cf356  include/webgpu.h
5992f92177974871c53dfd21a901afacae9ca4c031b18dc08d3ec23bc035811f  include/wgpu.h
77d34524b770ee1806b86a668cc9d8cbf85c7e8782478dfe2e1181bb0c2807d9  lib/libwgpu_native.so"

is_there() {
    [ -f "$1/include/webgpu.h" ] && [ -f "$1/include/wgpu.h" ] &&
        compgen -G "$1/lib/libwgpu_native.*" >/dev/null
}

# The hashes are of the build for this platform. Elsewhere, conda checks its own.
is_pinned() { [ "$(uname -sm)" = "Linux x86_64" ]; }

# Both ways run in an empty folder and leave the files in env/.
by_conda() {
    local tool
    tool=$(type -P micromamba mamba conda | head -n 1)
    [ -n "$tool" ] || return
    "$tool" create -y -q -p "$PWD/env" --override-channels -c conda-forge --no-deps \
        "wgpu-native=$version" "webgpu-headers=$headers_version" || return
    ! is_pinned || (cd env && sha256sum --quiet -c <<<"$file_hashes")
}

by_url() {
    local package
    is_pinned || { echo "on $(uname -sm) it needs conda or micromamba" && return 1; }
    if [ -z "$channel" ]; then
        echo "it needs micromamba, conda or KILN_CONDA_CHANNEL;" \
            "see docs/guide/install.md#dependencies"
        return 1
    fi
    for package in "${packages[@]}"; do
        curl -fsSLO --connect-timeout 15 --max-time 300 "$channel/$package" || return
    done
    sha256sum --quiet -c <<<"$package_hashes" || return
    # A .conda file is a zip of zstd tarballs. CMake opens both, so no other tool is needed.
    for package in *.conda; do cmake -E tar xf "$package" || return; done
    rm -rf env && mkdir env || return
    for package in pkg-*.tar.zst; do (cd env && cmake -E tar xf "../$package") || return; done
}

if is_there "$target"; then exit 0; fi
if [ "${1:-}" = --check ]; then exit 1; fi

echo "Fetching wgpu-native $version and its headers from conda-forge into .deps/wgpu"
mkdir -p "$root/.deps"
work=$(mktemp -d "$root/.deps/fetch-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
if ! { by_conda || by_url; } >log 2>&1 || ! is_there env; then
    reason=$(grep -m 1 '^curl:' log || tail -n 1 log)
    echo "Going on without the WebGPU back end: cannot fetch wgpu-native ($reason)" >&2
    exit 1
fi

# The folder appears in one rename, so an interrupted fetch is simply done again.
mkdir -p wgpu/include wgpu/lib
cp env/include/webgpu.h env/include/wgpu.h wgpu/include
cp env/lib/libwgpu_native.* wgpu/lib
rm -rf "$target"
mv wgpu "$target"
