#!/usr/bin/env bash
# The first program builds against an install, by pkg-config and by find_package, and runs as it is.
# shellcheck source=tests/packaging/consumer.sh
source "$KILN_SOURCE_DIR/tests/packaging/consumer.sh"

exits 0 cmake --install "$KILN_BUILD_DIR" --prefix "$scratch/staged"
mv staged prefix
PKG_CONFIG_PATH=$(dirname "$(find "$scratch/prefix" -name kiln.pc)")
export PKG_CONFIG_PATH

for package in kiln kiln-core; do
    read -ra flags <<<"$(pkg-config --cflags --libs $package)"
    exits 0 "$CC" -std=c11 -Wall -Wextra -Wpedantic -Werror consumer/first_program.c "${flags[@]}" \
        -o "with_$package"
    fits_the_sine "./with_$package"
done
build_consumer -DCMAKE_PREFIX_PATH="$scratch/prefix"

libraries=$(pkg-config --variable=libdir kiln)

# A plug-in that holds Kiln may be closed, however it was linked.
exits 0 "$CC" -pthread consumer/plugin_host.c -ldl -o plugin_host
for package in kiln kiln-core; do
    read -ra flags <<<"$(pkg-config --static --cflags --libs $package)"
    exits 0 "$CC" -shared -fPIC consumer/plugin.c "${flags[@]/#-l$package/-l:lib$package.a}" \
        -o "libplugin_$package.so"
done
exits 0 "$CC" -shared -fPIC -Iprefix/include consumer/plugin.c "$libraries/libkiln-core.a" -lm \
    -o libplugin_bare.so
for plugin in ./libplugin_*.so consumer/build/libplugin_*.so; do
    exits 0 readelf --dynamic "$plugin"
    lacks out 'NEEDED.*libkiln'
    exits 0 env KILN_THREADS=3 ./plugin_host "$plugin"
done

exits 0 readelf --dynamic "$libraries/libkiln.so"
holds out "soname: \[libkiln\.so\.${KILN_VERSION%.*}\]"
lacks out 'NEEDED.*libcurl'
readelf --dynamic "$libraries/libkiln-core.so" | grep NEEDED >needed
if grep -vE '\[(lib(c|m|dl|pthread)\.so|ld-linux)' needed; then fail "the core needs more"; fi

exits 0 prefix/bin/kiln devices
if [ -n "${KILN_REQUIRE_WEBGPU:-}" ]; then
    holds out '^webgpu:0'
    # It must load the installed copy, since the checkout may be gone.
    exits 0 env LD_DEBUG=libs prefix/bin/kiln devices
    holds err "calling init: $scratch/prefix/.*libwgpu_native"
fi
