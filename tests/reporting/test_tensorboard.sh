#!/usr/bin/env bash
# TensorBoard's own readers read a resumed run. PYTHON names an interpreter that has the package.
set -euo pipefail
python=${PYTHON:-python3}
if ! "$python" -c 'import tensorboard' 2>/dev/null; then
    echo "skipped: $python has no tensorboard package"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$KILN_BUILD_DIR/test_events" --write "$folder"
"$python" "$KILN_SOURCE_DIR/tests/reporting/read_events.py" "$folder"
