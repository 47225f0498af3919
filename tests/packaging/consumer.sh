# shellcheck shell=bash
# Copies a user's project into the scratch folder, outside the checkout.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
cp -R "$KILN_SOURCE_DIR/tests/packaging/consumer" .
cp "$KILN_SOURCE_DIR/examples/first_program.c" consumer
unset LD_LIBRARY_PATH MAKEFLAGS

# sin(1.5) is 0.9975.
fits_the_sine() {
    exits 0 "$1"
    holds out '^sin\(1\.5\) is about (0\.9[89]|1\.0[01])[0-9]$'
}

# build_consumer CMAKE_OPTION...
build_consumer() {
    exits 0 cmake -S consumer -B consumer/build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
    lacks err 'Warning'
    exits 0 cmake --build consumer/build --parallel 2
    lacks err 'warning'
    for program in consumer/build/with_*; do fits_the_sine "$program"; done
}
