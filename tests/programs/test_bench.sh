#!/usr/bin/env bash
# kiln-bench: its usage errors, and a short run of its workloads.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
bench=$KILN_BUILD_DIR/kiln-bench

refuses 2 "name a workload" "$bench"
refuses 2 "no workload is called 'mpl'" "$bench" mlp mpl
refuses 2 "--threads takes" "$bench" mlp --threads 0
refuses 2 "--seconds takes" "$bench" mlp --seconds nan
refuses 2 "a value must follow '--device'" "$bench" mlp --device
refuses 1 "abacus" "$bench" mlp --device abacus
refuses 1 "^kiln-bench: gelu: " env KILN_MEMORY_LIMIT=1M "$bench" gelu
refuses 1 "^kiln-bench: gpt2-bf16: out of memory" env KILN_MEMORY_LIMIT=1M "$bench" gpt2-bf16

exits 0 "$bench" --list
holds out '^gpt2-bf16$'
holds out '^resnet18-bf16$'
holds out '^matmul-4096$'
# Those three have sizes for a GPU.
mapfile -t names < <(grep -v -e -bf16 -e -4096 out)
# The large ones take too long under a sanitizer.
if [ -n "$KILN_SANITIZE" ]; then names=(mlp); fi
exits 0 "$bench" "${names[@]}" --device cpu --threads 2 --seconds 0
python3 - "${names[@]}" <<'PYTHON'
import json, sys
pytorch_parameters = {"mlp": 26122, "mnist": 531178, "cell": 132874, "tasnet": 31094000,
                      "resnet18": 11689512, "resnet18-infer": 11689512, "gpt-small": 3257856}
lines = [json.loads(line) for line in open("out")]
assert [line["workload"] for line in lines] == sys.argv[1:], lines
for line in lines:
    assert line["device"] == "cpu" and line["threads"] == 2 and "first_ms" in line, line
    assert line["parameters"] == pytorch_parameters.get(line["workload"], 0), line
    assert line["step_ms"] > 0 and line["kernels"] >= 1, line
PYTHON
