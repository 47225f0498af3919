#!/usr/bin/env bash
# check_api.sh BUILD: the public headers stand alone in C11 and C++17, the shared libraries export
# exactly what the headers declare, and no global symbol lacks the prefix.
set -euo pipefail
build=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
export LC_ALL=C

strict=(-Iinclude -Wall -Wextra -Wpedantic -Werror -fsyntax-only)
for header in include/kiln/*.h; do
    echo "#include <${header#include/}>" | ${CC:-cc} -std=c11 "${strict[@]}" -x c -
    echo "#include <${header#include/}>" | ${CXX:-c++} -std=c++17 "${strict[@]}" -x c++ -
done

# The functions that a header declares, itself or through those it includes.
declared() {
    ${CC:-cc} -E -P -Iinclude "include/kiln/$1" | tr '\n' ' ' |
        grep -oP 'visibility\("default"\)\)\)[^(;]*?\b\K\w+(?=\s*\()' | sort -u
}
defined() { nm --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort -u; }

diff -U0 --label "declared in core.h" <(declared core.h) \
    --label "exported by libkiln-core" <(defined -D "$build/libkiln-core.so")
diff -U0 --label "declared in kiln.h" <(declared kiln.h) \
    --label "exported by libkiln" <(defined -D "$build/libkiln.so")

globals=$(defined -g "$build/libkiln.a")
if grep -v '^kn_' <<<"$globals"; then
    echo "These global symbols of libkiln.a lack the prefix kn_." >&2
    exit 1
fi

# The macros and C linkage, in a program that is linked and run.
${CXX:-c++} -std=c++17 -Iinclude -Wall -Wextra -Wpedantic -Werror tests/packaging/from_cpp.cpp \
    -L"$build" -Wl,-rpath,"$build" -lkiln -o "$build/from_cpp"
KILN_DEVICE=cpu "$build/from_cpp"
