# shellcheck shell=bash
# For test scripts: a scratch folder as the working directory, and assertions.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# exits CODE COMMAND...: leaves the command's output in the files `out` and `err`.
exits() {
    local expected=$1 code=0
    shift
    "$@" >out 2>err || code=$?
    [ "$code" = "$expected" ] || fail "$* gave $code, not $expected: $(cat out err)"
}

# holds FILE PATTERN
holds() { grep -qE -- "$2" "$1" || fail "$1 lacks '$2': $(cat "$1")"; }

# lacks FILE PATTERN
lacks() { if [ ! -f "$1" ] || grep -E -- "$2" "$1"; then fail "$1 is missing or holds $2"; fi; }

# refuses CODE PATTERN COMMAND...: it ends with this code and one matching line on stderr.
refuses() {
    local code=$1 pattern=$2
    shift 2
    exits "$code" "$@"
    holds err "$pattern"
    [ "$(wc -l <err)" = 1 ] || fail "$* wrote more than one line: $(cat err)"
}
