/* Saving and loading are linear in the number of tensors. Each look at a variable takes a lock, so
 * this program counts the locks. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static atomic_long locks;

/* A sanitizer has its own version of the function. */
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
int pthread_mutex_lock(pthread_mutex_t *mutex) {
    static void *_Atomic found;
    if (!found) found = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    const void *address = found;
    int (*real)(pthread_mutex_t *);
    memcpy((void *)&real, (const void *)&address, sizeof real);
    locks++;
    return real(mutex);
}
#endif

static kn_module *network(int layers) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    for (int i = 0; i < layers; i++)
        kn_linear_new(model, NULL, 32, 1, &(kn_linear_options){.no_bias = true});
    return model;
}

static kn_status load_a_table(kn_module *model, int layers) {
    static const float row[32];
    char(*names)[24] = calloc((size_t)layers, sizeof *names);
    kn_embedded_tensor *table = calloc((size_t)layers, sizeof *table);
    for (int i = 0; i < layers; i++) {
        snprintf(names[i], sizeof *names, "%d.weight", i);
        table[i] = (kn_embedded_tensor){names[i], KN_F32, {2, {1, 32}}, row};
    }
    const kn_status status =
        kn_module_load_embedded(model, &(kn_embedded_weights){table, (size_t)layers});
    free(table);
    free(names);
    return status;
}

enum { STAGE_COUNT = 8 };

static kn_status run_stage(int stage, kn_module *model, kn_module *other, int layers) {
    switch (stage) {
    case 0: return kn_module_save(model, "float.pt", NULL);
    case 1: return kn_module_load(model, "float.pt", NULL);
    case 2: return load_a_table(other, layers);
    case 3: return kn_module_quantize(model, KN_QUANTIZE_INT8, NULL);
    case 4: return kn_module_save(model, "int8", NULL);
    case 5: return kn_module_load(other, "int8", NULL);
    case 6: return kn_module_load(other, "float.pt", NULL);
    default:
        return kn_lora_attach(model, 1, NULL) == KN_OK ? kn_lora_merge(model) : kn_error_status();
    }
}

static void count_locks(int layers, long counts[STAGE_COUNT]) {
    kn_module *model = network(layers), *other = network(layers);
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        const long before = locks;
        assert_ok(run_stage(stage, model, other, layers));
        counts[stage] = locks - before;
    }
    kn_module_free(model);
    kn_module_free(other);
}

static void four_times_the_tensors_take_four_times_the_work(void **state) {
    (void)state;
    long few[STAGE_COUNT], many[STAGE_COUNT];
    count_locks(100, few);
    if (!locks) skip();
    count_locks(400, many);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        assert_in_range(many[stage], 400, 5 * few[stage]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(four_times_the_tensors_take_four_times_the_work)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
