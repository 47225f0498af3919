/* Generates and compiles a step's kernels. Beside the kernel itself, that may be a copy of a
 * scatter's base, or the part of an epilogue that a library leaves undone. */
#include "backend/cuda/step.h"

#include "backend/cuda/codegen/write.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/saved_source.h"

#include <string.h>

#define MOST_IN_BATCH 32

static kn_status add_launch(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                            kn_cuda_code_options options) {
    kn_cuda_code *code = &step->launches[step->launch_count++].code;
    KN_TRY(kn_cuda_write(code, kernel, &cuda->target, options));
    if (code->source.words.count * sizeof(uint32_t) > KN_CUDA_ARGUMENT_BYTES ||
        (code->splits > 1 && code->blocks > KN_CUDA_COUNTERS)) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "a %s kernel is too large for CUDA",
                       kn_kernel_kinds[kernel->kind].name);
    }
    step->workspace_bytes = KN_MAX(step->workspace_bytes, code->workspace_bytes);
    if (code->splits > 1) step->counter_count = code->blocks;
    return KN_OK;
}

static kn_access identity_over(int64_t count) {
    return (kn_access){
        .rank = 1, .offset_parameter = KN_NO_PARAMETER, .size = {count}, .stride = {1}};
}

static kn_instruction load_of(int buffer, int access, kn_dtype type) {
    return (kn_instruction){
        .op = KN_OP_LOAD, .type = type, .level = KN_LEVEL_FULL, .buffer = buffer, .access = access};
}

static kn_status add_base_copy(kn_cuda_step *step, const kn_cuda *cuda) {
    const kn_scatter_shape *shape = &step->kernel->scatter;
    const kn_kernel_buffer *destination = &step->kernel->buffers[shape->destination_buffer];
    const int64_t count = shape->outer * shape->extent * shape->inner;
    kn_access accesses[] = {shape->base, identity_over(count)};
    kn_instruction load = load_of(shape->base_buffer, 0, kn_compute_dtype(destination->dtype));
    kn_store store = {0, KN_LEVEL_FULL, shape->destination_buffer, 1};
    const kn_kernel copy = {.kind = KN_KERNEL_MAP,
                            .count = count,
                            .instructions = &load,
                            .instruction_count = 1,
                            .accesses = accesses,
                            .access_count = KN_COUNT_OF(accesses),
                            .stores = &store,
                            .store_count = 1,
                            .buffers = step->kernel->buffers,
                            .buffer_count = step->kernel->buffer_count};
    return add_launch(step, cuda, &copy, (kn_cuda_code_options){0});
}

/* A store whose buffer can hold the routine's result, and then be overwritten in place. One that
 * stores the result itself is best. */
static int choose_result_store(const kn_kernel *kernel, const kn_cuda_routine *routine) {
    int chosen = -1;
    for (int i = 0; i < kernel->store_count; i++) {
        const kn_store *store = &kernel->stores[i];
        if (kernel->buffers[store->buffer].dtype != routine->result_dtype ||
            !kn_access_is_identity(&kernel->accesses[store->access])) {
            continue;
        }
        if (chosen < 0 || store->value == routine->result_instruction) chosen = i;
    }
    return chosen;
}

/* Turns what no store needs into constants, which cost nothing. */
static void drop_unused(kn_kernel *map) {
    bool is_used[KN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < map->store_count; i++) is_used[map->stores[i].value] = true;
    for (int i = map->instruction_count - 1; i >= 0; i--) {
        kn_instruction *instruction = &map->instructions[i];
        if (!is_used[i]) *instruction = (kn_instruction){.op = KN_OP_CONSTANT, .type = KN_U32};
        for (int j = 0; j < kn_op_operand_count(instruction->op); j++)
            is_used[instruction->operands[j]] = true;
    }
}

/* The epilogue as an elementwise kernel that loads the routine's result. */
static kn_status add_rest_of_epilogue(kn_cuda_step *step, const kn_cuda *cuda) {
    const kn_kernel *kernel = step->kernel;
    const kn_cuda_routine *routine = step->routine;
    kn_instruction instructions[KN_MAX_INSTRUCTIONS];
    kn_store stores[KN_MAX_STORES];
    kn_kernel_buffer buffers[KN_MAX_BUFFERS + 1];
    kn_kernel map = {.kind = KN_KERNEL_MAP,
                     .count = kernel->count,
                     .instructions = instructions,
                     .instruction_count = kernel->instruction_count,
                     .stores = stores,
                     .buffers = buffers,
                     .buffer_count = kernel->buffer_count};
    memcpy(instructions, kernel->instructions,
           (size_t)kernel->instruction_count * sizeof *instructions);
    memcpy(buffers, kernel->buffers, (size_t)kernel->buffer_count * sizeof *buffers);
    const int holder = choose_result_store(kernel, routine);
    for (int i = 0; i < kernel->store_count; i++) {
        if (i != holder || kernel->stores[i].value != routine->result_instruction)
            stores[map.store_count++] = kernel->stores[i];
    }
    step->result_buffer = holder < 0 ? map.buffer_count++ : kernel->stores[holder].buffer;
    if (holder < 0) {
        buffers[step->result_buffer] =
            (kn_kernel_buffer){.dtype = routine->result_dtype, .count = kernel->count};
        step->workspace_bytes += (size_t)kernel->count * kn_dtype_size(routine->result_dtype);
    }
    if (map.store_count == 0) return KN_OK;

    map.access_count = kernel->access_count + 1;
    map.accesses = kn_alloc((size_t)map.access_count, sizeof *map.accesses);
    if (!map.accesses) return KN_ERROR_MEMORY;
    memcpy(map.accesses, kernel->accesses, (size_t)kernel->access_count * sizeof *map.accesses);
    map.accesses[kernel->access_count] = identity_over(kernel->count);
    kn_instruction *result = &instructions[routine->result_instruction];
    *result = load_of(step->result_buffer, kernel->access_count, result->type);
    drop_unused(&map);
    const kn_status status = add_launch(step, cuda, &map, (kn_cuda_code_options){0});
    kn_free(map.accesses);
    return status;
}

static size_t routine_bytes(const kn_cuda_step *step) {
    return step->routine ? kn_round_up(step->routine->workspace_bytes, KN_CUDA_ALIGNMENT) : 0;
}

kn_status kn_cuda_write_step(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                             bool allows_tf32, kn_cuda_choice choice) {
    *step = (kn_cuda_step){
        .kernel = kernel, .routine = choice.routine, .result_buffer = kernel->buffer_count};
    step->workspace_bytes = routine_bytes(step);
    if (step->routine)
        return kernel->kind == KN_KERNEL_CLAIM ? KN_OK : add_rest_of_epilogue(step, cuda);
    if (kernel->kind == KN_KERNEL_SCATTER &&
        kernel->scatter.base_buffer != kernel->scatter.destination_buffer)
        KN_TRY(add_base_copy(step, cuda));
    return add_launch(step, cuda, kernel, (kn_cuda_code_options){allows_tf32, choice.tiling});
}

void kn_cuda_free_step(kn_cuda_step *step) {
    for (int i = 0; i < step->launch_count; i++) kn_cuda_code_free(&step->launches[i].code);
}

int kn_cuda_batch_capacity(const kn_cuda_launch *launch) {
    const size_t member_bytes = (launch->code.source.words.count + 1) * sizeof(uint32_t);
    /* Even, so that the members start where their pointers must. */
    return (int)KN_MIN(KN_CUDA_ARGUMENT_BYTES / member_bytes, MOST_IN_BATCH) / 2 * 2;
}

/* The texts to compile, and where their functions go. */
typedef struct compile_list {
    const char **sources;
    CUfunction *functions, **places;
    kn_text *batch_texts;
    size_t count;
} compile_list;

static kn_status add_source(compile_list *list, const kn_kernel *kernel, const char *source,
                            CUfunction *place, bool is_trial) {
    list->places[list->count] = place;
    list->sources[list->count++] = source;
    return is_trial ? KN_OK : kn_cuda_save_source(kernel, source);
}

static kn_status add_sources(compile_list *list, const kn_kernel *kernel, kn_cuda_launch *launch,
                             bool is_trial) {
    if (!launch->runs_only_in_batches)
        KN_TRY(add_source(list, kernel, launch->code.text.data, &launch->function, is_trial));
    if (!launch->runs_in_batches) return KN_OK;
    kn_text *text = &list->batch_texts[list->count];
    kn_text_append(text, "#define BATCH_CAPACITY %d\n%s", kn_cuda_batch_capacity(launch),
                   launch->code.text.data);
    if (text->failed)
        return kn_fail(KN_ERROR_MEMORY, "out of host memory while writing a GPU kernel");
    return add_source(list, kernel, text->data, &launch->batch_function, is_trial);
}

static kn_status allow_shared_memory(const kn_cuda_launch *launch) {
    if (!launch->code.shared_bytes) return KN_OK;
    return kn_cu_check(kn_cu.cuFuncSetAttribute(launch->function,
                                                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                (int)launch->code.shared_bytes),
                       "give a kernel its shared memory");
}

kn_status kn_cuda_compile_steps(kn_cuda *cuda, kn_cuda_step *steps, int count, bool is_trial) {
    /* A step that runs in batches has only one launch. */
    const size_t most = (size_t)count * KN_CUDA_MOST_LAUNCHES;
    compile_list list = {(const char **)kn_alloc(most, sizeof(char *)),
                         (CUfunction *)kn_alloc(most, sizeof(CUfunction)),
                         (CUfunction **)kn_alloc(most, sizeof(CUfunction *)),
                         kn_alloc(most, sizeof(kn_text)), 0};
    kn_status status =
        list.sources && list.functions && list.places && list.batch_texts ? KN_OK : KN_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < steps[i].launch_count && status == KN_OK; j++)
            status = add_sources(&list, steps[i].kernel, &steps[i].launches[j], is_trial);
    }
    if (status == KN_OK) status = kn_cuda_compile(cuda, list.sources, list.count, list.functions);
    for (size_t i = 0; status == KN_OK && i < list.count; i++) *list.places[i] = list.functions[i];
    for (size_t i = 0; list.batch_texts && i < most; i++) kn_text_free(&list.batch_texts[i]);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < steps[i].launch_count; j++) {
            kn_text_free(&steps[i].launches[j].code.text);
            if (status == KN_OK) status = allow_shared_memory(&steps[i].launches[j]);
        }
    }
    kn_free((void *)list.sources);
    kn_free((void *)list.functions);
    kn_free((void *)list.places);
    kn_free(list.batch_texts);
    return status;
}
