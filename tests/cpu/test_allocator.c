/* Kiln with all of its host memory taken from an allocator that the user supplies. */
#include "support/check.h"

#include <kiln/core.h>

#include <stdlib.h>

typedef struct ledger {
    long requests, refused_request;
    size_t live_bytes;
    bool refuses_all, saw_bad_request;
} ledger;

static ledger books;

/* The header is as long as the largest alignment, so that the C library's free cannot stand in
 * for release. */
enum { HEADER_BYTES = 64 };

static void *allocate(void *user, size_t bytes, size_t alignment) {
    ledger *own = user;
    own->saw_bad_request |= !bytes || !alignment || HEADER_BYTES % alignment != 0;
    if (own->refuses_all || ++own->requests == own->refused_request) return NULL;
    size_t *header = aligned_alloc(HEADER_BYTES, (bytes / HEADER_BYTES + 2) * HEADER_BYTES);
    if (!header) return NULL;
    *header = bytes;
    own->live_bytes += bytes;
    return (char *)header + HEADER_BYTES;
}

static void release(void *user, void *memory) {
    size_t *header = (size_t *)((char *)memory - HEADER_BYTES);
    ((ledger *)user)->live_bytes -= *header;
    free(header);
}

static kn_status sum_of_range(int64_t count, float *sum) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor ones = kn_ones(KN_SHAPE(count), NULL);
    const kn_status status = kn_read_f32(kn_sum_all(kn_cumsum(ones, 0)), sum, 1);
    kn_scope_close(scope);
    return status;
}

static void it_is_set_first_and_whole(void **state) {
    (void)state;
    kn_memory_block_stats stats;
    assert_fails(kn_memory_block_get_stats(&stats), KN_ERROR_STATE, "no block");
    assert_fails(kn_set_allocator(NULL), KN_ERROR_ARGUMENT, "`allocate` and `release`");
    assert_fails(kn_set_allocator(&(kn_allocator){.allocate = allocate}), KN_ERROR_ARGUMENT,
                 "`release`");
    const kn_allocator allocator = {allocate, release, &books};
    assert_ok(kn_set_allocator(&allocator));
    float sum;
    assert_ok(sum_of_range(4, &sum));
    assert_close(sum, 10, 0);
    assert_true(books.requests > 0);
    assert_false(books.saw_bad_request);
    assert_fails(kn_set_allocator(&allocator), KN_ERROR_STATE, "allocated already");
}

static void tensors_come_from_it_and_go_back(void **state) {
    (void)state;
    const size_t before = books.live_bytes, count = 100000;
    float sum;
    assert_ok(sum_of_range((int64_t)count, &sum));
    assert_true(books.live_bytes >= before + count * sizeof(float));
    assert_ok(kn_device_trim(kn_default_device()));
    assert_true(books.live_bytes < before + count);
}

/* Giving the caches back inside an allocation must be safe at every place that allocates. */
static void any_one_refusal_is_made_up_for(void **state) {
    (void)state;
    for (long nth = 1; books.requests >= books.refused_request; nth++) {
        float sum;
        books.refused_request = 0;
        assert_ok(kn_device_trim(kn_default_device()));
        assert_ok(sum_of_range(300, &sum));
        books.refused_request = books.requests + nth;
        assert_ok(sum_of_range(100, &sum));
        assert_close(sum, 5050, 0);
    }
    books.refused_request = 0;
}

static void work_goes_on_after_a_drought(void **state) {
    (void)state;
    float sum;
    books.refuses_all = true;
    assert_fails(sum_of_range(7, &sum), KN_ERROR_MEMORY, "memory");
    books.refuses_all = false;
    assert_ok(sum_of_range(7, &sum));
    assert_close(sum, 28, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_is_set_first_and_whole),
                                       cmocka_unit_test(tensors_come_from_it_and_go_back),
                                       cmocka_unit_test(any_one_refusal_is_made_up_for),
                                       cmocka_unit_test(work_goes_on_after_a_drought)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
