/* Runs a hand-built kernel on every instruction set and at several thread counts, and requires the
 * same bits at each count. */
#include "harness.h"

#include "kernel/backend.h"

#include <kiln/settings.h>
#include <stdlib.h>
#include <string.h>

int64_t random_between(int64_t low, int64_t high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((state >> 24) % (uint64_t)(high - low + 1));
}

void begin_kernel(test_kernel *test, kn_kernel_kind kind, int64_t count) {
    *test = (test_kernel){.kernel = {.kind = kind,
                                     .count = count,
                                     .instructions = test->instructions,
                                     .accesses = test->accesses,
                                     .stores = test->stores,
                                     .buffers = test->buffers}};
}

void end_kernel(test_kernel *test) {
    for (int i = 0; i < test->kernel.buffer_count; i++) free(test->data[i]);
}

static size_t bytes_of(const test_kernel *test, int buffer) {
    return (size_t)test->buffers[buffer].count * kn_dtype_size(test->buffers[buffer].dtype);
}

int add_buffer(test_kernel *test, kn_dtype dtype, int64_t count) {
    const int buffer = test->kernel.buffer_count++;
    const size_t size = kn_dtype_size(dtype);
    test->buffers[buffer] = (kn_kernel_buffer){.dtype = dtype, .count = count};
    char *data = test->data[buffer] = malloc(bytes_of(test, buffer));
    assert_non_null(data);
    for (size_t i = 0; i < (size_t)count; i++) {
        const int64_t integer = random_between(-(1 << 20), (1 << 20) - 1);
        const double real = (double)integer / (1 << 20);
        if (dtype == KN_BOOL)
            data[i] = (char)(integer & 1);
        else if (dtype == KN_F32)
            ((float *)data)[i] = (float)real;
        else if (kn_dtype_is_float(dtype))
            kn_convert(data + i * size, dtype, &real, KN_F64, 1);
        else
            kn_convert(data + i * size, dtype, &integer, KN_I64, 1);
    }
    return buffer;
}

kn_access dense_access(int64_t count) {
    return (kn_access){
        .rank = 1, .offset_parameter = KN_NO_PARAMETER, .size = {count}, .stride = {1}};
}

int add_access(test_kernel *test, kn_access access) {
    test->accesses[test->kernel.access_count] = access;
    return test->kernel.access_count++;
}

int add_instruction(test_kernel *test, kn_instruction instruction) {
    test->instructions[test->kernel.instruction_count] = instruction;
    return test->kernel.instruction_count++;
}

int add_load(test_kernel *test, int buffer, kn_access access) {
    test->buffers[buffer].is_read = true;
    return add_instruction(test,
                           (kn_instruction){.op = KN_OP_LOAD,
                                            .type = kn_compute_dtype(test->buffers[buffer].dtype),
                                            .level = KN_LEVEL_FULL,
                                            .buffer = buffer,
                                            .access = add_access(test, access)});
}

int add_op(test_kernel *test, kn_op op, kn_dtype type, int a, int b) {
    return add_instruction(test, (kn_instruction){.op = op,
                                                  .type = type,
                                                  .level = test->instructions[a].level,
                                                  .operands = {a, b}});
}

int add_reduce(test_kernel *test, kn_op combine, int value) {
    return add_instruction(test, (kn_instruction){.op = KN_OP_REDUCE,
                                                  .type = test->instructions[value].type,
                                                  .level = KN_LEVEL_REDUCED,
                                                  .operands = {value},
                                                  .combine = combine});
}

void add_store(test_kernel *test, int value, int buffer, kn_access access) {
    test->buffers[buffer].is_written = true;
    test->stores[test->kernel.store_count++] =
        (kn_store){value, test->instructions[value].level, buffer, add_access(test, access)};
}

int add_result(test_kernel *test, int value, kn_dtype dtype, int64_t count) {
    const int buffer = add_buffer(test, dtype, count);
    add_store(test, value, buffer, dense_access(count));
    return buffer;
}

double value_at(const test_kernel *test, int buffer, int64_t index) {
    const kn_dtype dtype = test->buffers[buffer].dtype;
    if (dtype == KN_F32) return ((const float *)test->data[buffer])[index];
    if (dtype == KN_U8) return ((const uint8_t *)test->data[buffer])[index];
    if (dtype == KN_I8) return ((const int8_t *)test->data[buffer])[index];
    if (dtype == KN_BF16) return kn_bf16_to_f32(((const uint16_t *)test->data[buffer])[index]);
    if (dtype == KN_F64) return ((const double *)test->data[buffer])[index];
    double value;
    kn_convert(&value, KN_F64,
               (const char *)test->data[buffer] + (size_t)index * kn_dtype_size(dtype), dtype, 1);
    return value;
}

int64_t address_of(const kn_access *access, int64_t position) {
    int64_t address = access->offset;
    for (int i = access->rank - 1; i >= 0; i--) {
        address += position % access->size[i] * access->stride[i];
        position /= access->size[i];
    }
    return address;
}

static void run(test_kernel *test, const kn_processor *processor, int threads) {
    uint8_t sizes[KN_DTYPE_COUNT] = {0};
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++)
        sizes[dtype] = (uint8_t)kn_dtype_size((kn_dtype)dtype);
    kn_lone_program lone;
    test->kernel.parameter_count = KN_COUNT_OF(test->parameters);
    kn_lone_program_init(&lone, &test->kernel, sizes, 1);
    void *device = (void *)processor, *executable, *workspace;
    size_t bytes;
    assert_ok(kn_set_threads(threads));
    assert_ok(kn_cpu_backend.prepare(device, &lone.program, &executable, &bytes));
    assert_ok(kn_cpu_backend.allocate(device, bytes, &workspace));
    memset(workspace, 0xFF, bytes); /* NaN, wherever a kernel relies on what it did not write */
    const uint64_t allocations = kn_host_allocations();
    assert_ok(kn_cpu_backend.run(device, executable,
                                 &(kn_run){.regions = test->data,
                                           .parameters = test->parameters,
                                           .workspace = workspace,
                                           .end_call = 1}));
    assert_int_equal(kn_host_allocations(), allocations);
    kn_cpu_backend.release(device, workspace);
    kn_cpu_backend.discard(device, executable);
}

/* The written buffers, one after the other. */
static size_t written_bytes(const test_kernel *test, int end) {
    size_t bytes = 0;
    for (int i = 0; i < end; i++) bytes += test->buffers[i].is_written ? bytes_of(test, i) : 0;
    return bytes;
}

static char *snapshot(const test_kernel *test) {
    char *copy = malloc(written_bytes(test, test->kernel.buffer_count) + 1);
    assert_non_null(copy);
    for (int i = 0; i < test->kernel.buffer_count; i++) {
        if (test->buffers[i].is_written)
            memcpy(copy + written_bytes(test, i), test->data[i], bytes_of(test, i));
    }
    return copy;
}

static void restore(const test_kernel *test, const char *copy) {
    for (int i = 0; i < test->kernel.buffer_count; i++) {
        if (test->buffers[i].is_written)
            memcpy(test->data[i], copy + written_bytes(test, i), bytes_of(test, i));
    }
}

static bool have_same_bits(const char *a, const char *b, size_t bytes) {
#ifdef __wasm__
    /* WebAssembly leaves a NaN's bits open, and they change when the engine recompiles. */
    for (float x, y; bytes >= sizeof x; a += sizeof x, b += sizeof y, bytes -= sizeof x) {
        memcpy(&x, a, sizeof x);
        memcpy(&y, b, sizeof y);
        if (memcmp(a, b, sizeof x) != 0 && !(__builtin_isnan(x) && __builtin_isnan(y)))
            return false;
    }
#endif
    return memcmp(a, b, bytes) == 0;
}

/* Only such kernels use the optional instructions. */
static bool has_encoded_operands(const test_kernel *test) {
    const kn_kernel *kernel = &test->kernel;
    return kn_is_product(kernel) &&
           (kernel->encoded.quantized_bits || kn_dtype_size(kernel->product_dtype) < 4);
}

void run_and_check(test_kernel *test, void (*check)(const test_kernel *test, const void *context),
                   const void *context) {
    static const int more_threads[] = {2, 3, 7};
    const kn_processor *isas[KN_MAX_PROCESSORS];
    const int isa_count = kn_list_processors(isas);
    char *before = snapshot(test);
    for (int i = 0; i < isa_count; i++) {
        if (isas[i]->features && !has_encoded_operands(test)) continue;
        restore(test, before);
        run(test, isas[i], 1);
        check(test, context);
        char *alone = snapshot(test);
        for (size_t j = 0; j < KN_COUNT_OF(more_threads); j++) {
            restore(test, before);
            run(test, isas[i], more_threads[j]);
            char *together = snapshot(test);
            if (!have_same_bits(alone, together, written_bytes(test, test->kernel.buffer_count)))
                fail_msg("%s: other bits with %d threads", isas[i]->name, more_threads[j]);
            free(together);
        }
        free(alone);
    }
    free(before);
}
