/* Files that another program overwrites while Kiln has them open. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALL = 4, LARGE = 100000 };

static const char *const paths[] = {"w.safetensors", "w.pt", "w.npz"};

static kn_module *filled(int64_t size, double value) {
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    kn_module_add_parameter(model, "a", kn_full(KN_SHAPE(size), value, NULL));
    kn_module_add_parameter(model, "b", kn_full(KN_SHAPE(size), value, NULL));
    return model;
}

static void assert_all(const kn_module *model, double value) {
    const kn_tensor a = kn_module_variable(model, "a"), b = kn_module_variable(model, "b");
    assert_values(kn_all_all(kn_logical_and(kn_equal_scalar(a, value), kn_equal_scalar(b, value))),
                  1);
}

typedef struct content {
    char *bytes;
    size_t size;
} content;

/* Without a checksum, which would notice a mixture by itself. */
static content save_filled(const char *path, int64_t size, double value) {
    kn_module *model = filled(size, value);
    assert_ok(kn_module_save(model, path, &(kn_save_options){.no_checksum = true}));
    kn_module_free(model);
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    const content saved = {malloc((size_t)facts.st_size), (size_t)facts.st_size};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(file, saved.bytes, saved.size), saved.size);
    close(file);
    return saved;
}

static bool overwrite(const char *path, content next, int flags) {
    const int file = open(path, O_WRONLY | O_CLOEXEC | flags);
    const bool is_written = write(file, next.bytes, next.size) == (ssize_t)next.size;
    return close(file) == 0 && is_written;
}

static kn_status assign(const kn_weights *weights, const kn_module *model) {
    return kn_weights_assign(weights, &(kn_named_module){.module = model}, 1, NULL);
}

enum { CUT_OFF, IN_PLACE, KEEPING_THE_TIME, WAY_COUNT };

static void a_held_set_notices_every_way_of_overwriting(void **state) {
    (void)state;
    kn_module *model = filled(LARGE, 1);
    for (size_t i = 0; i < KN_COUNT_OF(paths) * WAY_COUNT; i++) {
        const char *path = paths[i / WAY_COUNT];
        content other = save_filled(path, LARGE, 3);
        free(save_filled(path, LARGE, 2).bytes);
        struct stat before;
        assert_int_equal(stat(path, &before), 0);
        kn_weights *weights = kn_weights_load(path, NULL);
        if (i % WAY_COUNT == CUT_OFF) other.size = 100;
        assert_true(overwrite(path, other, i % WAY_COUNT == CUT_OFF ? O_TRUNC : 0));
        if (i % WAY_COUNT == KEEPING_THE_TIME)
            utimensat(AT_FDCWD, path, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
        assert_fails(assign(weights, model), KN_ERROR_IO, "overwritten");
        assert_fails(kn_weights_save(weights, "copy", NULL), KN_ERROR_IO, "overwritten");
        assert_fails(kn_tensor_status(kn_weights_find(weights, "b")), KN_ERROR_IO, "overwritten");
        assert_all(model, 1);
        kn_weights_free(weights);
        free(other.bytes);
    }
    kn_module_free(model);
}

static void a_new_name_or_mode_is_no_change(void **state) {
    (void)state;
    kn_module *model = filled(LARGE, 1);
    free(save_filled("w", LARGE, 2).bytes);
    kn_weights *weights = kn_weights_load("w", NULL);
    assert_int_equal(chmod("w", 0400), 0);
    assert_ok(assign(weights, model));
    assert_int_equal(rename("w", "older"), 0);
    assert_ok(assign(weights, model));
    free(save_filled("older", SMALL, 3).bytes);
    assert_ok(assign(weights, model));
    assert_all(model, 2);
    kn_weights_free(weights);
    kn_module_free(model);
}

static void cut_off_the_file(void *path, kn_mismatch kind, const char *name) {
    (void)kind;
    (void)name;
    assert_int_equal(truncate(path, 10), 0);
}

/* The report comes after the names are matched, and before a value is read. */
static void a_file_that_shrinks_during_a_load_is_an_error(void **state) {
    (void)state;
    kn_module *model = filled(LARGE, 1);
    kn_module_add_buffer(model, "extra", kn_zeros(KN_SHAPE(1), NULL));
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        free(save_filled(paths[i], LARGE, 2).bytes);
        const kn_load_options options = {
            .allow_missing = true, .report = cut_off_the_file, .user = (void *)paths[i]};
        assert_fails(kn_module_load(model, paths[i], &options), KN_ERROR_IO, "overwritten");
        assert_all(model, 1);
    }
    kn_module_free(model);
}

typedef struct copier {
    const char *path;
    content versions[2];
    atomic_bool is_done;
} copier;

static void *copy_by_turns(void *argument) {
    copier *work = argument;
    for (int i = 0; i < 200; i++) overwrite(work->path, work->versions[i % 2], O_TRUNC);
    atomic_store(&work->is_done, true);
    return NULL;
}

static void loads_beside_a_copier_give_one_file_or_the_old_weights(void **state) {
    (void)state;
    kn_module *model = filled(LARGE, 1);
    double held = 1;
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        copier work = {
            paths[i], {save_filled(paths[i], LARGE, 2), save_filled(paths[i], LARGE, 3)}, false};
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, copy_by_turns, &work), 0);
        while (!atomic_load(&work.is_done)) {
            const kn_scope scope = kn_scope_open();
            if (kn_module_load(model, work.path, NULL) == KN_OK)
                assert_ok(kn_read_f64(kn_select(kn_module_variable(model, "a"), 0, 0), &held, 1));
            assert_all(model, held);
            kn_scope_close(scope);
        }
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_ok(kn_module_load(model, work.path, NULL));
        assert_all(model, held = 3);
        free(work.versions[0].bytes);
        free(work.versions[1].bytes);
    }
    kn_module_free(model);
}

/* A model of this size that has not run yet is filled where it lies. */
static void a_first_load_that_fails_at_its_end_is_undone(void **state) {
    (void)state;
    enum { HUGE_COUNT = 5 << 20 };
    const kn_tensor_options half = {.dtype = KN_F16};
    kn_module *source = filled(HUGE_COUNT, 2);
    kn_module_add_buffer(source, "last", kn_full(KN_SHAPE(LARGE), 1e5, NULL));
    assert_ok(kn_module_save(source, "w", NULL));
    kn_module_free(source);
    const char *folders[] = {".", "no such folder"};
    for (size_t i = 0; i < KN_COUNT_OF(folders); i++) {
        setenv("TMPDIR", folders[i], 1);
        const kn_scope scope = kn_scope_open();
        kn_module *model = filled(HUGE_COUNT, 1);
        const kn_tensor last = kn_module_add_buffer(model, "last", kn_ones(KN_SHAPE(LARGE), &half));
        kn_scope_close(scope);
        assert_fails(kn_module_load(model, "w", NULL), KN_ERROR_TYPE, "\"last\"");
        assert_all(model, 1);
        assert_values(kn_all_all(kn_equal_scalar(last, 1)), 1);
        assert_int_equal(count_files(), 1);
        kn_module_free(model);
    }
    unsetenv("TMPDIR");
}

static void zeroed_bytes_are_noticed_by_default(void **state) {
    (void)state;
    static const char zeros[300];
    kn_module *model = filled(LARGE, 1);
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        assert_ok(kn_module_save(model, paths[i], NULL));
        const int file = open(paths[i], O_WRONLY | O_CLOEXEC);
        assert_int_equal(pwrite(file, zeros, sizeof zeros, LARGE), sizeof zeros);
        close(file);
        assert_fails(kn_module_load(model, paths[i], NULL), KN_ERROR_FORMAT, "damaged");
        assert_all(model, 1);
    }
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_held_set_notices_every_way_of_overwriting),
        scratch_test(a_new_name_or_mode_is_no_change),
        scratch_test(a_file_that_shrinks_during_a_load_is_an_error),
        scratch_test(loads_beside_a_copier_give_one_file_or_the_old_weights),
        scratch_test(a_first_load_that_fails_at_its_end_is_undone),
        scratch_test(zeroed_bytes_are_noticed_by_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
