#!/usr/bin/env bash
# lint.sh [BUILD]: formatting, static analysis and the project's own rules. BUILD holds a finished
# build with tests, as `make test` leaves it. Every check runs, also after one has failed.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
build=${1:-build}
python_tools=(ruff==0.17.8 mypy==2.5.0)
venv=.deps/lint

scripts/dependencies.sh lint || exit
if [ "$(cat $venv/installed 2>/dev/null)" != "${python_tools[*]}" ]; then
    echo "Installing with pip into $venv: ${python_tools[*]}"
    python3 -m venv $venv && $venv/bin/pip install -q --disable-pip-version-check \
        "${python_tools[@]}" || exit
    echo "${python_tools[*]}" >$venv/installed
fi

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

c_format() { sources '*.c' '*.h' '*.cpp' '*.inc' | xargs clang-format --dry-run -Werror; }
python_format() { $venv/bin/ruff format --check --quiet; }
python_lint() { $venv/bin/ruff check --quiet; }
python_types() { sources '*.py' ':!tests' | xargs $venv/bin/mypy --no-error-summary; }
shell_lint() { sources '*.sh' .ci/run | xargs shellcheck --external-sources; }
include_order() { python3 scripts/check_layers.py; }
tree() { python3 scripts/check_tree.py; }
links() { python3 scripts/check_links.py; }
reference() { make --silent reference BUILD="$build"; }
public_api() { scripts/check_api.sh "$build" && python3 -B scripts/api_record.py; }

# The files that the build compiled, largest first so that the cores finish together.
c_analysis() {
    sed -n "s|^ *\"file\": \"$(pwd -P)/\(.*\.c\)\",\?$|\1|p" "$build/compile_commands.json" |
        grep -v "^$build/" | sort -u | xargs ls -S |
        xargs -P "$(nproc)" -n 1 clang-tidy -p "$build" --quiet 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

failures=()
for check in c_format python_format python_lint python_types shell_lint include_order tree links \
    public_api reference c_analysis; do
    echo "lint: $check"
    $check || failures+=("$check")
done
if [ ${#failures[@]} -gt 0 ]; then
    echo "lint failed: ${failures[*]}" >&2
    exit 1
fi
