/* The hash table that finds tensors, shards and categories by name, against a plain array. */
#include "base/hash.h"
#include "support/check.h"

enum { KEY_COUNT = 600, LONGEST = 20 };

/* Many keys are prefixes of others, and all but their first byte is zero. */
static char keys[KEY_COUNT][LONGEST];

static size_t length_of(int key) {
    return (size_t)(1 + key % LONGEST);
}

static void keys_stay_found_while_others_come_and_go(void **state) {
    (void)state;
    int64_t expected[KEY_COUNT];
    for (int key = 0; key < KEY_COUNT; key++) {
        keys[key][0] = (char)(key / LONGEST);
        expected[key] = -1;
    }
    kn_string_map map = {0};
    for (int step = 0; step < 4000; step++) {
        const uint64_t random = kn_hash_word(1, (uint64_t)step);
        const int key = (int)(random % KEY_COUNT);
        expected[key] = (random >> 32) % 3 ? step : -1;
        if (expected[key] < 0) {
            kn_string_map_remove(&map, keys[key], length_of(key));
        } else {
            assert_true(kn_string_map_put(&map, keys[key], length_of(key), step));
        }
        size_t count = 0;
        for (int i = 0; i < KEY_COUNT; i++) {
            assert_int_equal(kn_string_map_get(&map, keys[i], length_of(i)), expected[i]);
            count += expected[i] >= 0;
        }
        assert_int_equal(map.count, count);
    }
    assert_int_equal(kn_string_map_get(&map, "", 0), -1);
    assert_true(kn_string_map_put(&map, "", 0, 7));
    assert_int_equal(kn_string_map_get(&map, "", 0), 7);
    kn_string_map_free(&map);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(keys_stay_found_while_others_come_and_go)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
