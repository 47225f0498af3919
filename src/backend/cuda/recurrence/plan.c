/* Divides a layer's units and sequences among the multiprocessors so that the weights fit in their
 * shared memory, joins the files of cu/ into one source, and fills in the kernel's arguments. */
#include "backend/cuda/recurrence/plan.h"

#include "backend/cuda/pointer.h"
#include "base/memory.h"

extern const char kn_cu_recurrence_arguments[], kn_cu_recurrence_team[], kn_cu_recurrence_forward[],
    kn_cu_recurrence_gradient[];

#define LEAST_STEPS 4         /* that repay loading the weights */
#define MOST_TURNS 4          /* beyond which a matmul for each step is faster */
#define MOST_PHASES (1 << 17) /* of all turns: a GPU with a display allows a kernel two seconds */
#define MOST_WIDTH 8192

enum { DIRECTION, SEQUENCE, STEP, COLUMN };
enum { MOST_PLACES = 15 };

/* The claim's tensors in order, with whether each is f32 in every format; NULL ends them. */
typedef struct claim_place {
    sequence_tensor *tensor;
    bool is_f32;
} claim_place;

static void list_places(const kn_claim *claim, recurrence_arguments *a,
                        claim_place places[MOST_PLACES + 1]) {
    const int outputs = kn_recurrence_output_count((kn_recurrence)claim->settings[0]);
    const claim_place all[][KN_RECURRENT_MOST_OUTPUTS] = {
        {{&a->from_input, false}, {&a->first_hidden, false}, {&a->first_cell, false}},
        {{&a->weight, false}, {&a->bias, false}, {&a->is_real, false}},
        {{&a->hiddens, false}, {&a->sums, true}, {&a->cells, true}},
        {{&a->d_hiddens, false}, {&a->d_sums, true}, {&a->d_cells, true}},
        {{&a->d_from_hidden, false}, {&a->d_first_hidden, false}, {&a->d_other, false}}};
    const int counts[] = {3, 3, outputs, outputs, claim->output_count};
    const int lists = claim->kind == KN_CLAIM_RECURRENCE ? 3 : 5;
    for (int list = 0; list < lists; list++) {
        for (int i = 0; i < counts[list]; i++) *places++ = all[list][i];
    }
    *places = (claim_place){0};
}

static bool has_expected_types(const kn_claim *claim) {
    recurrence_arguments a;
    claim_place places[MOST_PLACES + 1];
    list_places(claim, &a, places);
    for (int i = 0; places[i].tensor; i++) {
        const kn_dtype expected = places[i].is_f32 ? KN_F32 : claim->tensors[0].dtype;
        if (i != KN_RECURRENT_IS_REAL && claim->tensors[i].dtype != expected) return false;
    }
    return true;
}

/* Completes a plan whose kind, pass and units are set. */
static bool spread(const kn_claim *claim, const kn_cuda_target *target, kn_recurrence_plan *plan) {
    const kn_claim_tensor *hidden = &claim->tensors[KN_RECURRENT_HIDDEN];
    const int64_t directions = hidden->dims[DIRECTION], width = hidden->dims[2];
    const int64_t tiles = kn_ceil_div(hidden->dims[SEQUENCE], TILE_SEQUENCES);
    const int64_t team_blocks = directions * kn_ceil_div(width, plan->units);
    const int64_t teams = KN_MIN(tiles, target->multiprocessors / team_blocks);
    if (width > MOST_WIDTH || !teams || tiles > MOST_TURNS * teams) return false;
    plan->turns = (int)kn_ceil_div(tiles, teams);
    plan->teams = (int)kn_ceil_div(tiles, plan->turns);
    plan->blocks = plan->teams * (int)team_blocks;

    const int gates = kn_gate_count(plan->kind), slice_bytes = RECURRENCE_WARPS * SLICE_BYTES;
    const int rows = plan->units * (plan->is_gradient ? 1 : gates);
    const int64_t depth = width * (plan->is_gradient ? gates : 1);
    plan->slices = (int)kn_ceil_div(depth * (int64_t)kn_dtype_size(hidden->dtype), slice_bytes);
    const int row_bytes = plan->slices * slice_bytes;
    const int floats = RECURRENCE_WARPS * (TILE_SEQUENCES * (rows + 4) + 2 * 32 * plan->turns);
    plan->shared_bytes = rows * row_bytes + floats * (int)sizeof(float);
    plan->arrival_bytes = (size_t)(directions * tiles * ARRIVAL_BYTES);
    plan->workspace_bytes =
        plan->arrival_bytes + (size_t)(2 * directions * tiles * TILE_SEQUENCES * row_bytes);
    return plan->shared_bytes <= target->max_shared_bytes;
}

bool kn_plan_recurrence(const kn_claim *claim, const kn_cuda_target *target, bool allows_tf32,
                        kn_recurrence_plan *plan) {
    const bool is_gradient = claim->kind == KN_CLAIM_RECURRENCE_GRADIENT;
    const kn_claim_tensor *input = &claim->tensors[KN_RECURRENT_FROM_INPUT];
    if ((claim->kind != KN_CLAIM_RECURRENCE && !is_gradient) || !target->launches_cooperatively ||
        !kn_warp_has_format(input->dtype, target) || !has_expected_types(claim))
        return false;
    *plan = (kn_recurrence_plan){0};
    kn_recurrence_plan tried = {.kind = (kn_recurrence)claim->settings[0],
                                .is_gradient = is_gradient,
                                .format = kn_warp_format_of(input->dtype, target, allows_tf32)};
    /* Fewer units make a turn shorter, and more leave room for more teams. */
    for (tried.units = 16; tried.units <= 32; tried.units *= 2) {
        if (spread(claim, target, &tried) && (!plan->turns || tried.turns < plan->turns))
            *plan = tried;
    }
    /* Each block reads all that its team posts, so such small ones pay only for one tile. */
    tried.units = 8;
    if (!plan->turns && spread(claim, target, &tried) && tried.turns == 1) *plan = tried;
    const int64_t steps = input->dims[STEP];
    return plan->turns && steps >= LEAST_STEPS && steps <= MOST_PHASES / plan->turns;
}

void kn_recurrence_source(const kn_recurrence_plan *plan, kn_text *source) {
    const kn_warp_constant constants[] = {{"KIND_TANH", KN_RECURRENCE_TANH},
                                          {"KIND_LSTM", KN_RECURRENCE_LSTM},
                                          {"KIND_GRU", KN_RECURRENCE_GRU},
                                          {"KIND", (int)plan->kind},
                                          {"IS_GRADIENT", plan->is_gradient},
                                          {"UNITS", plan->units},
                                          {"SLICES", plan->slices},
                                          {"WARPS", RECURRENCE_WARPS},
                                          {"RESIDENT_BLOCKS", 1}};
    kn_begin_warp_source(source, plan->format, constants, KN_COUNT_OF(constants));
    kn_text_append(source, "%s%s%s", kn_cu_recurrence_arguments, kn_cu_recurrence_team,
                   plan->is_gradient ? kn_cu_recurrence_gradient : kn_cu_recurrence_forward);
}

/* A tensor without steps has rank 3, and a bias of zeros rank 0. */
static sequence_tensor tensor_at(const kn_claim_tensor *tensor, uint64_t address,
                                 const uint64_t *parameters) {
    int64_t strides[COLUMN + 1] = {0};
    for (int axis = 0; axis < tensor->rank; axis++) {
        strides[axis == tensor->rank - 1 ? COLUMN : axis] =
            tensor->strides[axis] * (int64_t)kn_dtype_size(tensor->dtype);
    }
    return (sequence_tensor){kn_claim_address(tensor, address, parameters), strides[DIRECTION],
                             strides[SEQUENCE], strides[STEP], strides[COLUMN]};
}

recurrence_arguments kn_recurrence_arguments(const kn_recurrence_plan *plan, const kn_claim *claim,
                                             const uint64_t *addresses, const uint64_t *parameters,
                                             uint64_t workspace) {
    const int64_t *dims = claim->tensors[KN_RECURRENT_FROM_INPUT].dims;
    recurrence_arguments a = {.arrivals = kn_device_pointer(workspace),
                              .board = kn_device_pointer(workspace + plan->arrival_bytes),
                              .directions = (int)dims[DIRECTION],
                              .sequences = (int)dims[SEQUENCE],
                              .steps = (int)dims[STEP],
                              .width = (int)dims[COLUMN] / kn_gate_count(plan->kind),
                              .teams = plan->teams,
                              .has_padding = claim->settings[1] != 0};
    claim_place places[MOST_PLACES + 1];
    list_places(claim, &a, places);
    for (int i = 0; places[i].tensor; i++)
        *places[i].tensor = tensor_at(&claim->tensors[i], addresses[i], parameters);
    return a;
}
