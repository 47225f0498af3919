/* The part of cmocka's interface that the core's tests use, for targets that have no cmocka. */
#ifndef KILN_TESTS_PLATFORMS_RUNNER_CMOCKA_H
#define KILN_TESTS_PLATFORMS_RUNNER_CMOCKA_H

#include <kiln/base.h>

#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*test_func)(void **state);
    int (*setup_func)(void **state), (*teardown_func)(void **state);
    void *initial_state;
};

#define cmocka_unit_test_setup_teardown(test, setup, teardown)                                     \
    { #test, test, setup, teardown, NULL }
#define cmocka_unit_test_setup(test, setup) cmocka_unit_test_setup_teardown(test, setup, NULL)
#define cmocka_unit_test_teardown(test, teardown)                                                  \
    cmocka_unit_test_setup_teardown(test, NULL, teardown)
#define cmocka_unit_test(test) cmocka_unit_test_setup(test, NULL)

/* Gives the number of tests that failed. */
#define cmocka_run_group_tests(tests, setup, teardown)                                             \
    runner_run((tests), sizeof(tests) / sizeof *(tests), (setup), (teardown))

int runner_run(const struct CMUnitTest *tests, size_t count, int (*setup)(void **state),
               int (*teardown)(void **state));
void runner_check(bool holds, const char *claim, const char *file, int line);
void runner_compare(uint64_t actual, uint64_t least, uint64_t most, const char *file, int line);

void print_message(const char *format, ...) KN_PRINTF(1, 2);
void _fail(const char *file, int line); // NOLINT(bugprone-reserved-identifier)
void runner_skip(void);

#define print_error print_message
#define skip() runner_skip()
#define fail() _fail(__FILE__, __LINE__)
#define fail_msg(...) (print_message(__VA_ARGS__), print_message("\n"), fail())

#define assert_true(claim) runner_check((claim), #claim, __FILE__, __LINE__)
#define assert_false(claim) assert_true(!(claim))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_int_not_equal(a, b) assert_true((uint64_t)(a) != (uint64_t)(b))
#define assert_string_equal(a, b) assert_true(strcmp((a), (b)) == 0)
#define assert_memory_equal(a, b, bytes) assert_true(memcmp((a), (b), (bytes)) == 0)
#define assert_memory_not_equal(a, b, bytes) assert_true(memcmp((a), (b), (bytes)) != 0)
#define assert_in_range(actual, least, most)                                                       \
    runner_compare((uint64_t)(actual), (uint64_t)(least), (uint64_t)(most), __FILE__, __LINE__)
#define assert_int_equal(actual, expected)                                                         \
    do {                                                                                           \
        const uint64_t runner_expected = (uint64_t)(expected);                                     \
        assert_in_range(actual, runner_expected, runner_expected);                                 \
    } while (0)

#endif
