#!/usr/bin/env bash
# The kiln command: its help, its usage errors and `kiln devices`.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
kiln=$KILN_BUILD_DIR/kiln

exits 0 "$kiln" --version
holds out "^kiln $KILN_VERSION$"
exits 0 "$kiln" --help
holds out "devices \[--json\]"
exits 0 "$kiln" devices --help
holds out "^Usage: kiln devices"

refuses 2 "name a command" "$kiln"
refuses 2 "unknown command 'device'" "$kiln" device
refuses 2 "unknown option '--jason'" "$kiln" --jason
refuses 2 "does not take '--jason'" "$kiln" devices --jason
to_full_disk() { "$@" >/dev/full; }
refuses 1 "cannot write to stdout" to_full_disk "$kiln" --version

if [ "$KILN_SANITIZE" = thread ]; then
    echo "Skipped: listing devices starts the GPU driver, which TSan cannot follow"
    exit 0
fi

exits 0 "$kiln" devices
holds out "^cpu \(default\): "
holds out "^webgpu"
refuses 1 "abacus" env KILN_DEVICE=abacus "$kiln" devices
refuses 1 "KILN_THREADS" env KILN_THREADS=many "$kiln" devices

exits 0 env KILN_MAX_BINDINGS=8 "$kiln" devices --json
python3 - <<'PYTHON'
import json, os
devices = {device["name"]: device for device in json.load(open("out"))}
assert devices["cpu"]["default"] and "f64" in devices["cpu"]["dtypes"], devices
if "webgpu:0" in devices or "KILN_REQUIRE_WEBGPU" in os.environ:
    gpu = devices["webgpu:0"]
    assert gpu["available"] and not gpu["default"] and gpu["max_bindings"] <= 8, gpu
    assert gpu["max_binding_bytes"] >= 1 << 27 and gpu["max_workgroups"] >= 65535, gpu
else:
    assert not devices["webgpu"]["available"] and devices["webgpu"]["reason"], devices
PYTHON
