/* KILN_CUDA_SOURCES, on the worked example of docs/architecture.md. */
#include "cuda/rig.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static kn_status run_relu_of_linear(const char *folder) {
    const kn_tensor x = whole_numbers(KN_SHAPE(64, 256), KN_F32, -2, 2);
    const kn_tensor weight = whole_numbers(KN_SHAPE(128, 256), KN_F32, -2, 2);
    const kn_tensor bias = whole_numbers(KN_SHAPE(128), KN_F32, -2, 2);
    assert_ok(kn_eval_many((kn_tensor[]){x, weight, bias}, 3));
    const kn_scope scope = kn_scope_open();
    const kn_tensor y = kn_scope_return(scope, kn_relu(kn_linear(x, weight, bias)));
    forget_plans();
    setenv("KILN_CUDA_SOURCES", folder, 1);
    const kn_status status = kn_eval(y);
    unsetenv("KILN_CUDA_SOURCES");
    return status;
}

static void the_fused_kernel_is_saved_under_its_description(void **state) {
    (void)state;
    char folder[] = "/tmp/kiln-sources-XXXXXX", pattern[128];
    assert_non_null(mkdtemp(folder));
    assert_ok(run_relu_of_linear(folder));
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    assert_non_null(strstr(found.gl_pathv[0], "/matmul-1-of-m-64-n-128-k-256."));

    static char source[1 << 18];
    FILE *file = fopen(found.gl_pathv[0], "r");
    assert_non_null(file);
    assert_in_range(fread(source, 1, sizeof source - 1, file), 1000, sizeof source - 2);
    fclose(file);
    assert_non_null(strstr(source, "kiln_kernel"));
    assert_non_null(strstr(source, "const f32 v2 = v0 + v1;"));
    unlink(found.gl_pathv[0]);
    globfree(&found);
    assert_int_equal(rmdir(folder), 0);
}

static void a_missing_folder_is_named(void **state) {
    (void)state;
    assert_fails(run_relu_of_linear("/nonexistent"), KN_ERROR_IO,
                 "KILN_CUDA_SOURCES: cannot write /nonexistent/matmul");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(the_fused_kernel_is_saved_under_its_description),
        gpu_test(a_missing_folder_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
