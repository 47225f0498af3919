# shellcheck shell=bash
# For test scripts that load libkiln into Python.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"

# with_library SCRIPT ARGUMENT...: runs a script of this folder on libkiln, sanitized or not.
with_library() {
    local settings=(PYTHONPATH="$KILN_SOURCE_DIR/scripts")
    case ${KILN_SANITIZE:-} in
    *thread*) echo "skipped: Python is not built with TSan" && exit 77 ;;
    *address*)
        settings+=(LD_PRELOAD="$("$CC" -print-file-name=libasan.so)"
            "ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=1024")
        ;;
    *) ulimit -v $((4 << 20)) ;;
    esac
    env "${settings[@]}" "$(python3 -c 'import sys; print(sys.executable)')" -B \
        "$KILN_SOURCE_DIR/tests/api/$1" "$KILN_BUILD_DIR/libkiln.so" "${@:2}"
}
