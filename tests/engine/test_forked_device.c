/* What a forked child makes of the device that its parent has used. */
#include "support/values.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool child_works(kn_tensor inherited) {
    float sum = 0;
    const bool is_cpu = strcmp(kn_device_name(kn_default_device()), "cpu") == 0;
    const kn_status status = kn_read_f32(kn_sum_all(inherited), &sum, 1);
    if (is_cpu) return status == KN_OK && sum == 3;
    if (status != KN_ERROR_DEVICE || !strstr(kn_error_message(), "fork")) return false;
    kn_tensor_options host = {0};
    return kn_device_trim(kn_default_device()) == KN_OK &&
           kn_device_find("cpu", &host.device) == KN_OK &&
           kn_read_f32(kn_sum_all(kn_ones(KN_SHAPE(4), &host)), &sum, 1) == KN_OK && sum == 4;
}

static void test_the_cpu_works_and_a_gpu_says_why_not(void **state) {
    (void)state;
    const kn_tensor x = VECTOR(1, 2);
    assert_holds(kn_sum_all(x), 0, 3);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(60);
        _exit(child_works(x) ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_holds(kn_sum_all(x), 0, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_the_cpu_works_and_a_gpu_says_why_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
