#!/usr/bin/env bash
# conformance.sh BUILD [FAMILY...]: draws new cases, has a live PyTorch answer them, and checks Kiln
# against the answers, fused and unfused. SEED, ROUNDS and KILN_DEVICE vary the sweep. Unless
# families are named, it then runs each tests/conformance/*.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$(cd "$1" && pwd)
shift
python=$(scripts/oracle_python.sh)
cases=$build/conformance

rm -rf "$cases"
"$python" -B tests/library/make_cases.py --out "$cases" --seed "${SEED:-1000}" \
    --rounds "${ROUNDS:-100}" "$@"
echo "PyTorch answered $(cat "$cases"/*.txt | wc -l) cases."

failures=()
for file in "$cases"/*.txt; do
    family=$(basename "$file" .txt)
    program=test_$family
    [ -f "tests/library/$program.c" ] ||
        program=$(basename "$(grep -lE "(check_family|CHECK_FAMILY_TEST)\(\"$family\"" tests/library/test_*.c)" .c)
    for fusion in 1 0; do
        if ! output=$(KILN_TEST_CASES=$cases KILN_TEST_ALL=1 KILN_FUSION=$fusion \
            KILN_DEVICE=${KILN_DEVICE:-cpu} "$build/$program" 2>&1); then
            echo "$output"
            failures+=("$family")
        fi
    done
    echo "$family: $(wc -l <"$file") cases"
done
for script in tests/conformance/*.sh; do
    [ $# -gt 0 ] || [ ! -f "$script" ] || ORACLE_PYTHON=$python bash "$script" "$build" || failures+=("$script")
done
if [ ${#failures[@]} -gt 0 ]; then
    echo "Kiln disagrees with its oracles in: ${failures[*]}" >&2
    exit 1
fi
echo "No disagreement."
