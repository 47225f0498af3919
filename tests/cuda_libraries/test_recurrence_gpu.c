/* The kernels of a recurrent layer on a GPU. */
#include "backend/cuda/recurrence/recurrence.h"
#include "recurrence_case.h"

#include <string.h>

static void run_twice(const kn_kernel *kernel, bool allows_tf32, void *const *arrays) {
    if (!kn_cuda_claims_recurrence(test_gpu(), kernel->claim)) {
        print_message("skipped: this GPU is too small or too old for the case\n");
        skip();
    }
    kn_cuda_routine *routine = NULL;
    assert_ok(kn_cuda_recurrence_routine(test_gpu(), kernel, allows_tf32, &routine));
    run_routine(routine, kernel, arrays, NULL, NULL);
    const int watched = kernel->claim->input_count;
    const kn_kernel_buffer *buffer = &kernel->buffers[watched];
    const size_t bytes = (size_t)buffer->count * kn_dtype_size(buffer->dtype);
    void *first = memcpy(test_malloc(bytes), arrays[watched], bytes);
    run_routine(routine, kernel, arrays, NULL, NULL);
    assert_memory_equal(first, arrays[watched], bytes);
    test_free(first);
    routine->free(routine);
}

static void small_layers_match_their_decomposition(void **state) {
    (void)state;
    test_gpu();
    check_recurrence((recurrence_case){KN_RECURRENCE_GRU, KN_F32, false, 2, 11, 9, 70, true},
                     run_twice);
    check_recurrence((recurrence_case){KN_RECURRENCE_RELU, KN_F32, false, 1, 1, 4, 5, false},
                     run_twice);
    check_recurrence((recurrence_case){KN_RECURRENCE_TANH, KN_F16, false, 1, 70, 2000, 40, true},
                     run_twice);
}

static void layers_that_fill_the_gpu_match_theirs(void **state) {
    (void)state;
    test_gpu();
    check_recurrence((recurrence_case){KN_RECURRENCE_GRU, KN_F32, true, 2, 32, 40, 512, false},
                     run_twice);
    check_recurrence((recurrence_case){KN_RECURRENCE_LSTM, KN_F32, false, 2, 45, 12, 500, true},
                     run_twice);
    check_recurrence((recurrence_case){KN_RECURRENCE_LSTM, KN_BF16, false, 1, 20, 12, 1024, true},
                     run_twice);
    check_recurrence((recurrence_case){KN_RECURRENCE_LSTM, KN_F32, true, 1, 3, 12, 1000, true},
                     run_twice);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_layers_match_their_decomposition),
                                       cmocka_unit_test(layers_that_fill_the_gpu_match_theirs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
