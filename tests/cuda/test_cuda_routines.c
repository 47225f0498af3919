/* What the back end does around a routine, such as a call of cuBLASLt: the rest of the epilogue,
 * and CUDA graphs for its addresses. The routine here copies operand a, as a matmul with the
 * identity would. */
#include "backend/cuda/graph.h"
#include "backend/cuda/memory.h"
#include "cuda/rig.h"

enum { COUNT = 8, A = 0, OTHER_A, FIRST, SECOND, WORKSPACE, MEMORIES };

static kn_access identity = {
    .rank = 1, .offset_parameter = KN_NO_PARAMETER, .size = {COUNT}, .stride = {1}};

typedef struct copier {
    kn_cuda_routine routine;
    kn_cuda_step step;
    int launches;
} copier;

static kn_status copy_operand(kn_cuda_routine *routine, const kn_cuda_call *call) {
    copier *self = (copier *)routine;
    self->launches++;
    return kn_cuda_queue_step(&self->step,
                              &(kn_cuda_frame){.buffers = {call->buffers[0], call->result}},
                              call->stream, false);
}

static void make_copier(copier *self) {
    static kn_instruction load = {.op = KN_OP_LOAD, .type = KN_F32, .level = KN_LEVEL_FULL};
    static kn_store store = {0, KN_LEVEL_FULL, 1, 0};
    static kn_kernel_buffer buffers[] = {{KN_F32, COUNT, true, false},
                                         {KN_F32, COUNT, false, true}};
    static const kn_kernel copy = {.kind = KN_KERNEL_MAP,
                                   .count = COUNT,
                                   .instructions = &load,
                                   .instruction_count = 1,
                                   .accesses = &identity,
                                   .access_count = 1,
                                   .stores = &store,
                                   .store_count = 1,
                                   .buffers = buffers,
                                   .buffer_count = 2};
    *self = (copier){
        .routine = {.workspace_bytes = 100, .result_dtype = KN_F32, .launch = copy_operand}};
    assert_ok(kn_cuda_write_step(&self->step, gpu(), &copy, false, (kn_cuda_choice){0}));
    assert_ok(kn_cuda_compile_steps(gpu(), &self->step, 1, true));
}

static void check_memory(void *memory, kn_dtype dtype, double first) {
    double stored[COUNT], values[COUNT];
    assert_ok(kn_cuda_download(gpu(), memory, dtype, stored, COUNT));
    kn_convert(values, KN_F64, stored, dtype, COUNT);
    for (int i = 0; i < COUNT; i++) assert_close(values[i], first + i, 0);
}

/* The kernel stores the product plus a parameter as `dtype`, and perhaps the product itself. */
static void check_runs(kn_dtype dtype, int store_count) {
    kn_cuda *cuda = gpu();
    kn_instruction instructions[] = {
        {.op = KN_OP_PRODUCT, .type = KN_F32, .level = KN_LEVEL_FULL},
        {.op = KN_OP_PARAMETER, .type = KN_F32},
        {.op = KN_OP_ADD, .type = KN_F32, .level = KN_LEVEL_FULL, .operands = {0, 1}}};
    kn_store stores[] = {{2, KN_LEVEL_FULL, 1, 0}, {0, KN_LEVEL_FULL, 2, 0}};
    kn_kernel_buffer buffers[] = {
        {KN_F32, COUNT, true, false}, {dtype, COUNT, false, true}, {KN_F32, COUNT, false, true}};
    kn_kernel kernel = {.kind = KN_KERNEL_MATMUL,
                        .count = COUNT,
                        .matmul = {.a.batch = identity, .b.batch = identity},
                        .instructions = instructions,
                        .instruction_count = 3,
                        .accesses = &identity,
                        .access_count = 1,
                        .stores = stores,
                        .store_count = store_count,
                        .buffers = buffers,
                        .buffer_count = 1 + store_count,
                        .parameter_count = 1};
    kn_lone_program lone;
    kn_lone_program_init(&lone, &kernel, (uint8_t[KN_DTYPE_COUNT]){0}, 1);
    kn_cuda_lane *lane = own_lane();
    assert_ok(kn_cuda_enter(cuda));
    copier routine;
    make_copier(&routine);
    kn_cuda_step step;
    assert_ok(
        kn_cuda_write_step(&step, cuda, &kernel, false, (kn_cuda_choice){&routine.routine, 0}));
    assert_ok(kn_cuda_compile_steps(cuda, &step, 1, true));
    const size_t staged_bytes = dtype != KN_F32 && store_count == 1 ? sizeof(float) * COUNT : 0;
    assert_int_equal(step.workspace_bytes,
                     KN_CUDA_ALIGNMENT + kn_round_up(staged_bytes, KN_CUDA_ALIGNMENT));

    void *memories[MEMORIES];
    for (int i = 0; i < MEMORIES; i++) {
        float values[COUNT];
        for (int j = 0; j < COUNT; j++) values[j] = (float)(100 * i + j);
        assert_ok(kn_cuda_allocate(cuda, 1024, &memories[i]));
        assert_ok(kn_cuda_upload(cuda, memories[i], KN_F32, values, COUNT));
    }
    kn_cuda_graphs graphs = {0};
    const kn_cuda_schedule schedule = {&lone.program, &step, &(kn_cuda_turn){0}};
    for (int run = 0; run < 8; run++) {
        void *const regions[] = {memories[run % 2 ? OTHER_A : A], memories[FIRST],
                                 memories[SECOND]};
        uint64_t parameter = kn_scalar_bits(run, KN_F32);
        const kn_run one = {.regions = regions,
                            .parameters = &parameter,
                            .workspace = memories[WORKSPACE],
                            .end_call = 1};
        assert_int_equal(kn_cuda_replay(cuda, lane, &graphs, &schedule, &one), run >= 2);
        kn_cuda_frame frame;
        kn_cuda_find_frame(&schedule, 0, &one, lane, &frame);
        if (run < 2) assert_ok(kn_cuda_queue_step(&step, &frame, lane->stream, false));
        check_memory(memories[FIRST], dtype, run % 2 * 100 + run);
        if (store_count == 2) check_memory(memories[SECOND], KN_F32, run % 2 * 100);
    }
    /* For each of the two addresses: once directly, and once into a graph. */
    assert_int_equal(routine.launches, 4);
    kn_cuda_free_graphs(lane, &graphs);
    kn_cuda_free_step(&step);
    kn_cuda_free_step(&routine.step);
    for (int i = 0; i < MEMORIES; i++) kn_cuda_release(cuda, memories[i]);
    kn_cuda_leave();
}

static void the_result_is_overwritten_in_place(void **state) {
    (void)state;
    check_runs(KN_F32, 1);
}

static void a_result_that_no_store_can_hold_goes_to_the_workspace(void **state) {
    (void)state;
    check_runs(KN_F16, 1);
}

static void a_stored_result_stays(void **state) {
    (void)state;
    check_runs(KN_F32, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(the_result_is_overwritten_in_place),
        gpu_test(a_result_that_no_store_can_hold_goes_to_the_workspace),
        gpu_test(a_stored_result_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
