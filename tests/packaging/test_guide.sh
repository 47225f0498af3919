#!/usr/bin/env bash
# Builds and runs the listings and commands of docs/guide/tutorial.md, outside the checkout, against
# the tarball that CPack makes.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
unset LD_LIBRARY_PATH

exits 0 cpack --config "$KILN_BUILD_DIR/CPackConfig.cmake" -G TGZ -B package
mkdir prefix
tar -xzf package/kiln-*.tar.gz -C prefix --strip-components=1
PKG_CONFIG_PATH=$(dirname "$(find "$scratch/prefix" -name kiln.pc)")
export PKG_CONFIG_PATH PATH=$scratch/prefix/bin:$PATH
examples=prefix/share/kiln/examples
cp $examples/data/penguins/penguins.csv .

awk '/^```/ { language = substr($0, 4); file = language == "sh" ? "commands.sh" : ""; next }
     language != "" { if (file == "") file = $2; print > file }' \
    "$KILN_SOURCE_DIR/docs/guide/tutorial.md"
strict=(-Wall -Wextra -Werror)
cc() { command "$CC" -std=c11 "${strict[@]}" "$@"; }
c++() { command c++ "${strict[@]}" "$@"; }
# shellcheck source=/dev/null
source commands.sh >guide.log

holds guide.log '\b54\b'
holds guide.log '^kn_add: .*\[2\].*\[3\]'
holds run/metrics.jsonl '"epoch": 20, .*"valid".*"accuracy": 0\.(8[5-9]|9)'
holds guide.log 'hidden\.weight'
holds guide.log '^8000 of 8000 answers'
holds guide.log '^female with probability (0\.9|1\.00)'
holds guide.log '^body mass varies by [78][0-9][0-9] g'

read -ra flags <<<"$(pkg-config --cflags --libs kiln)"
cc $examples/mnist/main.c "${flags[@]}" -o mnist
exits 0 ./mnist --data $examples/data/mnist --epochs 1
holds out '^Validation accuracy: (8[5-9]|9[0-9])\.'
