#!/usr/bin/env bash
# dependencies.sh [build|test|lint|platforms]: installs what is missing, and says what that is.
# `lint` and `platforms` include `test`, which includes `build`. System packages come from apt, dnf
# or pacman; the cross compilers of `platforms` only from apt.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
level=${1:-build}
case $level in
build | test | lint | platforms) ;;
*) echo "usage: $0 [build|test|lint|platforms]" >&2 && exit 2 ;;
esac

manager=none
for candidate in apt-get dnf pacman; do
    if command -v $candidate >/dev/null; then manager=$candidate && break; fi
done

program() { command -v "$1" >/dev/null; }
library() { pkg-config --exists "$1"; }
header() { echo "#include <$1>" | ${CC:-cc} -E -x c - >/dev/null 2>&1; }
compiler() { header stdio.h; }
python_venv() { python3 -c 'import ensurepip' 2>/dev/null; }
vulkan_driver() { compgen -G '/usr/share/vulkan/icd.d/lvp_icd*' >/dev/null; }
vulkan_loader() { [[ $(PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null) == *libvulkan.so.1* ]]; }

# need CHECK APT DNF PACMAN: notes the manager's packages unless the check passes.
missing=()
need() {
    if $1; then return; fi
    local names
    case $manager in
    dnf) read -ra names <<<"$3" ;;
    pacman) read -ra names <<<"$4" ;;
    *) read -ra names <<<"$2" ;;
    esac
    missing+=("${names[@]}")
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif program sudo; then
        sudo "$@"
    else
        echo "This needs root, and there is no sudo. As root, run: $*" >&2
        return 1
    fi
}

lists_updated=false
install_packages() {
    case $manager in
    apt-get)
        # One broken source fails the update, though the others may be enough.
        $lists_updated || as_root apt-get update -qq || true
        lists_updated=true
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "$@" >/dev/null
        ;;
    dnf) as_root dnf install -y -q "$@" ;;
    pacman) as_root pacman -S --needed --noconfirm "$@" ;;
    *) echo "There is no apt, dnf or pacman here; these are Debian's names." >&2 && return 1 ;;
    esac
}

# Installs what `need` has noted. The argument ends the line that reports a failure.
install_missing() {
    [ ${#missing[@]} -gt 0 ] || return 0
    local packages=("${missing[@]}")
    missing=()
    echo "Installing with $manager: ${packages[*]}"
    install_packages "${packages[@]}" && return
    echo "Could not install ${packages[*]}; $1" >&2
    return 1
}

# Tools come first, since the libraries are looked up with one of them.
need compiler "gcc libc6-dev" gcc gcc
need "program make" make make make
need "program cmake" cmake cmake cmake
need "program pkg-config" pkg-config pkgconf-pkg-config pkgconf
if [ "$level" != build ]; then
    need "program git" git git git
    need "program c++" g++ gcc-c++ gcc
    need "program python3" python3 python3 python
fi
if [ "$level" = lint ]; then
    need "program ninja" ninja-build ninja-build ninja
    need "program clang-format" clang-format clang-tools-extra clang
    need "program clang-tidy" clang-tidy clang-tools-extra clang
    need "program doxygen" doxygen doxygen doxygen
    need "program shellcheck" shellcheck ShellCheck shellcheck
    need python_venv python3-venv python3 python
fi
if [ "$level" = platforms ]; then
    need "program ninja" ninja-build ninja-build ninja
    need "program aarch64-linux-gnu-gcc" "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" "" ""
    need "program qemu-aarch64" qemu-user "" ""
    need "program x86_64-w64-mingw32-gcc" gcc-mingw-w64-x86-64-win32 "" ""
    need "program musl-gcc" musl-tools "" ""
    need "program emcc" emscripten "" ""
    need "program chromium" chromium "" ""
fi
install_missing "install them and try again."

need "library libzip" libzip-dev libzip-devel libzip
need "library jansson" libjansson-dev jansson-devel jansson
need "library zlib" zlib1g-dev zlib-devel zlib
need "library libcurl" libcurl4-openssl-dev libcurl-devel curl
need "library libpng" libpng-dev libpng-devel libpng
need "library libjpeg" libjpeg-dev libjpeg-turbo-devel libjpeg-turbo
need "library libwebpdemux" libwebp-dev libwebp-devel libwebp
need "library libtiff-4" libtiff-dev libtiff-devel libtiff
need "header stb/stb_image.h" libstb-dev stb_image-devel stb
need "library libutf8proc" libutf8proc-dev utf8proc-devel libutf8proc
need "library sndfile" libsndfile1-dev libsndfile-devel libsndfile
need "library libpcre2-8" libpcre2-dev pcre2-devel pcre2
need "library ncursesw" libncurses-dev ncurses-devel ncurses
if [ "$level" != build ]; then need "library cmocka" libcmocka-dev libcmocka-devel cmocka; fi
install_missing "install them and try again."

if [ "$level" != build ]; then
    need "program mpirun" "openmpi-bin iproute2 procps" "openmpi iproute" "openmpi iproute2"
    install_missing "the tests with several ranks will be skipped." || true
fi

# The CUDA back end is built where it can run, and for CI. Its tests compile kernels with tcc.
if [ "$level" = lint ] || program nvidia-smi; then "$root/scripts/fetch_cuda.sh" || true; fi
if [ "$level" != build ] && "$root/scripts/fetch_cuda.sh" --check; then
    need "program tcc" tcc tcc tcc
    install_missing "going on without the CUDA emulator." || true
fi

# What follows serves only the WebGPU back end, which Kiln can do without.
if ! "$root/scripts/fetch_wgpu.sh" --check; then
    need "program curl" "curl ca-certificates" curl curl
    install_missing "going on without them." || true
    "$root/scripts/fetch_wgpu.sh" || exit 0
fi
if [ "$level" != build ] && [ "$(uname -s)" = Linux ]; then
    need vulkan_loader libvulkan1 vulkan-loader vulkan-icd-loader
    need vulkan_driver mesa-vulkan-drivers mesa-vulkan-drivers vulkan-swrast
    install_missing "without a GPU, the WebGPU tests will be skipped." || true
fi
