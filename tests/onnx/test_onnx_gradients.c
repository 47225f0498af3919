/* Checks the gradient through each fixture named smooth_* against finite differences. */
#include "onnx/fixture.h"
#include "support/default_device.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NUDGE 2e-3

/* One number for each floating-point output, to which its elements add unequally. */
static size_t scores_at(const kn_module *model, kn_tensor x, kn_tensor scores[MAX_PORTS]) {
    kn_named_tensor outputs[MAX_PORTS] = {0};
    const size_t count = kn_onnx_info_of(model)->output_count;
    assert_ok(kn_onnx_forward(model, &(kn_named_tensor){.tensor = x}, 1, outputs, count));
    size_t scored = 0;
    kn_set_seed(1);
    for (size_t i = 0; i < count; i++) {
        const kn_tensor y = outputs[i].tensor;
        if (kn_tensor_dtype(y) != KN_F32) continue;
        scores[scored++] = kn_sum_all(kn_mul(y, kn_random_uniform_like(y, -1, 1)));
    }
    return scored;
}

static void check_gradient(void **state) {
    skip_if_kernels_compile();
    kn_module *model = kn_onnx_load(KN_ROOT, "model", *state, NULL);
    assert_ok(kn_module_status(model));
    kn_weights *answers = answers_for(*state);
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_mul_scalar(kn_to(kn_weights_find(answers, "x"), kn_default_device()), 1);
    kn_set_seed(2);
    const kn_tensor nudge = kn_random_uniform_like(x, -NUDGE, NUDGE);
    kn_tensor here[MAX_PORTS], ahead[MAX_PORTS], behind[MAX_PORTS], slopes[MAX_PORTS];
    const size_t count = scores_at(model, x, here);
    for (size_t i = 0; i < count; i++)
        slopes[i] = kn_sum_all(kn_mul(kn_grad_or_zeros(here[i], x), nudge));
    scores_at(model, kn_add(x, nudge), ahead);
    scores_at(model, kn_sub(x, nudge), behind);
    double *derived = read_all(kn_div_scalar(kn_stack(slopes, count, 0), NUDGE));
    const kn_tensor rise = kn_sub(kn_stack(ahead, count, 0), kn_stack(behind, count, 0));
    assert_true(fabs(derived[0]) > 0.02);
    check_holds(kn_div_scalar(rise, 2 * NUDGE), derived, count, 5e-3, __FILE__, __LINE__);
    free(derived);
    assert_ok(kn_step_end(step));
    kn_weights_free(answers);
    kn_module_free(model);
}

int main(void) {
    glob_t found;
    if (glob(MODELS "smooth_*.onnx", 0, NULL, &found) != 0) return EXIT_FAILURE;
    struct CMUnitTest tests[found.gl_pathc];
    for (size_t i = 0; i < found.gl_pathc; i++) {
        tests[i] = (struct CMUnitTest){found.gl_pathv[i] + strlen(MODELS), check_gradient,
                                       .initial_state = found.gl_pathv[i]};
    }
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    globfree(&found);
    return failures;
}
