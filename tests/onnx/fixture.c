/* Loads the recorded inputs and outputs beside a fixture model, and runs the model on them. */
#include "onnx/fixture.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

kn_weights *answers_for(const char *model_path) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s.safetensors", (int)(strlen(model_path) - strlen(".onnx")),
             model_path);
    kn_weights *answers = kn_weights_load(path, NULL);
    assert_non_null(answers);
    return answers;
}

kn_status run_on(const kn_module *model, const kn_weights *answers,
                 kn_named_tensor outputs[MAX_PORTS]) {
    const kn_onnx_info *info = kn_onnx_info_of(model);
    if (!info) return kn_error_status();
    assert_true(info->input_count <= MAX_PORTS && info->output_count <= MAX_PORTS);
    kn_named_tensor inputs[MAX_PORTS] = {0};
    for (size_t i = 0; i < info->input_count; i++)
        inputs[i].tensor =
            kn_to(kn_weights_find(answers, info->inputs[i].name), kn_default_device());
    memset(outputs, 0, MAX_PORTS * sizeof *outputs);
    return kn_onnx_forward(model, inputs, info->input_count, outputs, info->output_count);
}
