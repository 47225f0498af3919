/* At other sizes, random programs must still agree with the reference, and a template's instance
 * must give the bits of a fresh compile. The environment is that of test_random_programs. */
#include "random/other_sizes.h"
#include "support/check.h"
#include "support/default_device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { CPU_PROGRAMS = 100, GPU_PROGRAMS = 6, MAX_FAILURES = 8 };

static program current;

static void test_programs_agree_at_other_sizes(void **state) {
    (void)state;
    const uint64_t first = number_from_environment("KILN_TEST_SEED", 0);
    const uint64_t count = number_from_environment(
        "KILN_TEST_COUNT", default_device_compiles() ? GPU_PROGRAMS : CPU_PROGRAMS);
    if (default_device_compiles() && count < CPU_PROGRAMS)
        printf("Each new kernel is compiled here, so this runs %" PRIu64 " programs, not %d.\n",
               count, CPU_PROGRAMS);
    size_verdict result = {0};
    int failures = 0;
    for (uint64_t seed = first; seed - first < count && failures < MAX_FAILURES; seed++) {
        generate_program(seed, &current);
        if (number_from_environment("KILN_TEST_PRINT", 0)) {
            printf("KILN_TEST_SEED=%" PRIu64 "\n", seed);
            print_program(&current);
        }
        if (check_other_sizes(&current, seed, &result)) continue;
        printf("KILN_TEST_SEED=%" PRIu64 " fails: %s\n", seed, result.runs.message);
        if (result.runs.instruction < result.failed->count)
            result.failed->count = result.runs.instruction + 1;
        print_program(result.failed);
        free(result.failed);
        failures++;
    }
    printf("At other sizes, %" PRIu64 " of %" PRIu64 " ops were invalid or lost an operand.\n",
           result.removed_ops, result.ops);
    printf("Of %" PRIu64 " new plans, %" PRIu64 " came from templates.\n", result.plans,
           result.instances);
    assert_int_equal(failures, 0);
    if (count >= GPU_PROGRAMS) assert_true(result.instances > 0);
    if (count < CPU_PROGRAMS) return;
    assert_true(result.removed_ops < result.ops / 5);
    assert_true(result.instances > result.plans / 5);
}

static int free_tape(void **state) {
    (void)state;
    tape_free();
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_programs_agree_at_other_sizes)};
    return cmocka_run_group_tests(tests, NULL, free_tape);
}
