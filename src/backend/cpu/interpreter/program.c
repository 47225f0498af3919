/* The interpreter's compiler: selects a micro-kernel for each instruction, hoists uniform values,
 * links cheap ops into chains, allocates registers and places prefetches. */
#include "backend/cpu/interpreter/program.h"

#include "backend/cpu/interpreter/chain.h"
#include "backend/cpu/interpreter/combine.h"
#include "base/dtype.h"

#include <string.h>

/* A load that repeats at least this often is expanded once, in the setup. So is a longer one that
 * repeats many times. */
#define SHORT_PERIOD 256
#define MAX_PERIOD 4096
#define MANY_PERIODS 32

/* A band: the rows of a transposed load that are read together, and the longest row for which that
 * is done. */
#define BAND_ROWS INT64_C(16)
#define MAX_BAND_ROW 16384

/* Smaller buffers are likely to be in the L2 cache already. */
#define MIN_STREAM_POSITIONS 65536

typedef struct builder {
    kn_vector_program *program;
    const kn_kernel *kernel;
    const kn_isa *isa;
    int count;
    kn_cpu_step steps[KN_MAX_STEPS]; /* a step's index is its result */
    int step_of[KN_MAX_INSTRUCTIONS];
    int spread_of[KN_MAX_STEPS][3]; /* by level; 0 for none yet */
    int uses[KN_MAX_STEPS];
    int place[KN_MAX_STEPS], last_use[KN_MAX_STEPS]; /* in the order of running */
    int chain_end[KN_MAX_STEPS];                     /* by place; its own if it is in no chain */
    int placed, waiting[KN_MAX_CHAIN], waiting_count;
} builder;

static kn_cpu_step step_with(kn_step_function *run, kn_level level, size_t size, int operand) {
    return (kn_cpu_step){.run = run,
                         .level = level,
                         .size = (uint8_t)size,
                         .op = KN_OP_NONE,
                         .operands = {(int16_t)operand, -1, -1}};
}

static int add(builder *b, kn_cpu_step step) {
    step.result = (int16_t)b->count;
    b->steps[b->count] = step;
    b->uses[b->count] = 0;
    memset(b->spread_of[b->count], 0, sizeof *b->spread_of);
    return b->count++;
}

static int at_level(builder *b, int value, kn_level level) {
    if (b->steps[value].level == level) return value;
    int *spread = &b->spread_of[value][level];
    if (!*spread) *spread = add(b, step_with(kn_step_spread, level, b->steps[value].size, value));
    return *spread;
}

static int widened(builder *b, int value, kn_dtype stored) {
    kn_step_function *widen = b->isa->widen[stored];
    if (!widen) return value;
    value = add(b, step_with(widen, b->steps[value].level, 4, value));
    b->steps[value].widens = true;
    return value;
}

static int narrowed(builder *b, int value, kn_dtype stored) {
    kn_step_function *narrow = b->isa->narrow[stored];
    if (!narrow) return value;
    /* Storing rounds or wraps by itself. */
    if (b->steps[value].run == b->isa->round_trip[stored]) value = b->steps[value].operands[0];
    return add(b, step_with(narrow, b->steps[value].level, kn_dtype_size(stored), value));
}

/* Inlined, since a returned struct would be read back before its small stores have landed. */
static inline __attribute__((always_inline)) kn_cpu_step
step_for(const builder *b, const kn_instruction *source, kn_step_function *run) {
    kn_cpu_step step = step_with(run, source->level, kn_register_size(source->type), -1);
    step.instruction = source;
    step.op = source->op;
    step.type = source->type;
    for (int i = 0; i < kn_op_operand_count(source->op); i++)
        step.operands[i] = (int16_t)b->step_of[source->operands[i]];
    if (step.operands[0] >= 0)
        step.operand_type = b->kernel->instructions[source->operands[0]].type;
    if (kn_ops[source->op].has_access) step.access = &b->kernel->accesses[source->access];
    if (source->op == KN_OP_LOAD || source->op == KN_OP_GATHER) {
        step.buffer = source->buffer;
        step.size = (uint8_t)kn_dtype_size(b->kernel->buffers[source->buffer].dtype);
    }
    return step;
}

/* Whether the kernel's tiles follow each other, as a band needs. */
static bool runs_in_order(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_MAP || kernel->kind == KN_KERNEL_ROW ||
           (kernel->kind == KN_KERNEL_REDUCE && kernel->reduction.inner <= KN_TILE);
}

static bool wants_band(const builder *b, const kn_cpu_step *load) {
    const kn_access *access = load->access;
    const int last = access->rank - 1;
    if (last == 0 || load->level != KN_LEVEL_FULL || !runs_in_order(b->kernel)) return false;
    const bool is_transposed = access->stride[last - 1] == 1 && access->stride[last] >= BAND_ROWS;
    return is_transposed && access->size[last] > KN_TILE / 8 &&
           access->size[last] <= MAX_BAND_ROW &&
           b->kernel->count >= 4 * BAND_ROWS * access->size[last];
}

static int add_load(builder *b, const kn_instruction *source) {
    const kn_dtype stored = b->kernel->buffers[source->buffer].dtype;
    kn_cpu_step load = step_for(b, source, kn_step_load);
    const kn_access *access = &b->kernel->accesses[source->access];
    int64_t period = 1, positions = 1;
    for (int i = access->rank - 1; i >= 0; i--) {
        positions *= access->size[i];
        if (access->stride[i] != 0) period = positions;
    }
    load.may_alias = true;
    load.is_identity = kn_access_is_identity(access);
    if (period == 1) {
        load.run = kn_step_load_uniform;
        load.level = KN_LEVEL_UNIFORM;
    } else if (positions > b->program->tile + period &&
               (period <= SHORT_PERIOD ||
                (period <= MAX_PERIOD && positions >= MANY_PERIODS * period))) {
        load.run = kn_step_load_period;
        load.level = KN_LEVEL_UNIFORM;
        load.length = b->program->tile + period;
        kn_cpu_step repeat =
            step_with(kn_step_repeat_period, source->level, load.size, add(b, load));
        repeat.period = period;
        load = repeat;
    } else if (wants_band(b, &load)) {
        load.run = kn_step_load_band;
        load.period = access->size[access->rank - 1];
        load.length = BAND_ROWS * load.period;
        kn_cpu_step band = step_with(kn_step_begin_band, KN_LEVEL_UNIFORM, load.size, -1);
        band.length = load.length + KN_ALIGNMENT;
        load.operands[0] = (int16_t)add(b, band);
        b->program->grain = KN_MAX(b->program->grain, load.length);
    } else if ((stored == KN_BOOL || stored == KN_U8) && access->rank > 1 &&
               (access->stride[access->rank - 1] == 0 || access->stride[access->rank - 1] == 1)) {
        load.run = b->isa->load_bytes;
        load.size = 4;
        return add(b, load);
    }
    return widened(b, add(b, load), stored);
}

static kn_step_function *vector_form(const kn_isa *isa, const kn_cpu_step *step) {
    if (step->op == KN_OP_SELECT) return step->size == 4 ? isa->select : isa->select_long;
    if (step->op == KN_OP_CAST) return isa->find_cast(step->type, step->operand_type);
    switch (step->operand_type) {
    case KN_F32: return isa->f32[step->op];
    case KN_I32: return isa->i32[step->op];
    case KN_I64: return isa->i64[step->op];
    case KN_BOOL:
    case KN_U32: return isa->u32[step->op];
    default: return NULL;
    }
}

/* A select between the two sides of a comparison, as a clamp makes, is one instruction. */
static void simplify_select(const builder *b, kn_cpu_step *select) {
    const kn_cpu_step *test = &b->steps[select->operands[0]];
    if (select->op != KN_OP_SELECT || test->run != b->isa->f32[KN_OP_LT]) return;
    const int16_t yes = select->operands[1], no = select->operands[2];
    const bool is_larger = test->operands[0] == no && test->operands[1] == yes;
    if (!is_larger && !(test->operands[0] == yes && test->operands[1] == no)) return;
    select->run = is_larger ? b->isa->at_least : b->isa->at_most;
    memcpy(select->operands, (int16_t[]){no, yes, -1}, sizeof select->operands);
}

/* An op runs at the level of its operands, which may be cheaper than the instruction's. */
static int add_arithmetic(builder *b, const kn_instruction *source) {
    kn_cpu_step step = step_for(b, source, NULL);
    if (step.op == KN_OP_CAST && step.type == step.operand_type) return step.operands[0];
    step.run = vector_form(b->isa, &step);
    if (!step.run) step.run = kn_step_scalar;
    simplify_select(b, &step);
    step.level = KN_LEVEL_UNIFORM;
    for (int i = 0; i < KN_MAX_OPERANDS && step.operands[i] >= 0; i++) {
        const kn_level level = b->steps[step.operands[i]].level;
        if (step.level != KN_LEVEL_FULL && level != KN_LEVEL_UNIFORM) step.level = level;
    }
    for (int i = 0; i < KN_MAX_OPERANDS && step.operands[i] >= 0; i++) {
        if (b->steps[step.operands[i]].level == KN_LEVEL_UNIFORM) continue;
        step.operands[i] = (int16_t)at_level(b, step.operands[i], step.level);
    }
    return add(b, step);
}

static int add_instruction(builder *b, const kn_instruction *source) {
    if (source->op == KN_OP_LOAD) return add_load(b, source);
    if (source->op == KN_OP_NARROW) {
        const int wide = b->step_of[source->operands[0]];
        kn_step_function *round_trip = b->isa->round_trip[source->narrow_to];
        if (round_trip) return add(b, step_with(round_trip, b->steps[wide].level, 4, wide));
        return widened(b, narrowed(b, wide, source->narrow_to), source->narrow_to);
    }
    if (kn_ops[source->op].is_elementwise) return add_arithmetic(b, source);
    kn_cpu_step step = step_for(b, source, NULL);
    switch (source->op) {
    case KN_OP_CONSTANT:
    case KN_OP_PARAMETER:
        step.run = kn_step_constant;
        step.level = KN_LEVEL_UNIFORM;
        break;
    case KN_OP_GATHER:
        step.run = step.size == 4 && !b->kernel->accesses[source->access].guarded
                       ? b->isa->gather_words
                       : kn_step_gather;
        step.period = kn_gathered_run(b->kernel, source);
        if (step.period > 1) step.run = b->isa->gather_rows;
        step.operands[0] =
            (int16_t)(step.period > 1 ? -1 : at_level(b, step.operands[0], source->level));
        return widened(b, add(b, step), b->kernel->buffers[source->buffer].dtype);
    case KN_OP_IOTA: step.run = kn_step_iota; break;
    case KN_OP_RANDOM: step.run = b->isa->random; break;
    case KN_OP_PRODUCT: step.run = kn_step_product; break;
    case KN_OP_REDUCE:
        step.run = kn_step_fold;
        step.fold = kn_find_fold(b->isa, source->type);
        step.level = KN_LEVEL_REDUCED;
        step.operands[0] = (int16_t)at_level(b, step.operands[0], KN_LEVEL_FULL);
        break;
    default: return add_arithmetic(b, source);
    }
    return add(b, step);
}

/* Stores come last, so that every load sees the old values. */
static void add_stores(builder *b) {
    int values[KN_MAX_STORES];
    for (int i = 0; i < b->kernel->store_count; i++) {
        const kn_store *store = &b->kernel->stores[i];
        const kn_dtype stored = b->kernel->buffers[store->buffer].dtype;
        values[i] = at_level(b, narrowed(b, b->step_of[store->value], stored), store->level);
    }
    for (int i = 0; i < b->kernel->store_count; i++) {
        const kn_store *store = &b->kernel->stores[i];
        const int value = values[i];
        kn_cpu_step *source = &b->steps[value];
        if (source->run == kn_step_load && b->kernel->buffers[source->buffer].is_written)
            source->may_alias = false;
        kn_cpu_step step = step_with(kn_step_store, store->level, source->size, value);
        step.buffer = store->buffer;
        step.access = &b->kernel->accesses[store->access];
        step.is_identity = kn_access_is_identity(step.access);
        add(b, step);
    }
}

/* Also drops what nothing uses, as the indices of a gather that reads them itself. */
static void count_uses(builder *b) {
    for (int i = 0; i < b->count; i++) b->steps[i].may_repeat = true;
    for (int i = b->count - 1; i >= 0; i--) {
        kn_cpu_step *step = &b->steps[i];
        if (!b->uses[i] && step->run != kn_step_store) {
            step->run = NULL;
            continue;
        }
        for (int j = 0; j < KN_MAX_OPERANDS && step->operands[j] >= 0; j++) {
            b->uses[step->operands[j]]++;
            b->steps[step->operands[j]].may_repeat &= kn_ops[step->op].is_elementwise;
        }
    }
}

static kn_cpu_phase phase_of(const builder *b, const kn_cpu_step *step) {
    if (step->level == KN_LEVEL_UNIFORM) return KN_CPU_SETUP;
    const bool waits = b->kernel->kind == KN_KERNEL_REDUCE && step->level == KN_LEVEL_REDUCED;
    return waits && step->run != kn_step_fold ? KN_CPU_FINISH : KN_CPU_BODY;
}

static void place_step(builder *b, kn_cpu_step *step) {
    const int place = b->placed++;
    b->place[step->result] = b->last_use[step->result] = b->chain_end[place] = place;
    for (int j = 0; j < KN_MAX_OPERANDS && step->operands[j] >= 0; j++) {
        const kn_cpu_step *operand = &b->steps[step->operands[j]];
        b->last_use[operand->result] = place;
        if (operand->level != KN_LEVEL_UNIFORM)
            step->advance[j] = (int16_t)(KN_BLOCK * operand->size);
    }
    b->program->steps[place] = *step;
}

static void place_waiting(builder *b) {
    const int end = b->placed + b->waiting_count - 1;
    for (int i = 0; i < b->waiting_count; i++) {
        place_step(b, &b->steps[b->waiting[i]]);
        b->chain_end[b->placed - 1] = end;
    }
    b->waiting_count = 0;
}

static bool needs_waiting(const builder *b, const kn_cpu_step *step) {
    for (int j = 0; j < KN_MAX_OPERANDS && step->operands[j] >= 0; j++) {
        if (b->place[step->operands[j]] < 0) return true;
    }
    return step->run == kn_step_store;
}

/* Cheap steps wait until another needs them, so that loads come first and chains grow long. */
static void order_steps(builder *b) {
    for (int phase = 0; phase < KN_CPU_PHASE_COUNT; phase++) {
        for (int i = 0; i < b->count; i++) {
            kn_cpu_step *step = &b->steps[i];
            if (!step->run || phase_of(b, step) != (kn_cpu_phase)phase) continue;
            const bool waits = kn_linkable_op(b->isa, step) >= 0;
            if (waits ? b->waiting_count == KN_MAX_CHAIN : needs_waiting(b, step)) place_waiting(b);
            b->place[i] = -1;
            if (waits)
                b->waiting[b->waiting_count++] = i;
            else
                place_step(b, step);
        }
        place_waiting(b);
        b->program->phase_start[phase + 1] = b->placed;
    }
}

/* The steps of a chain take turns, so what any of them touches lives to its end. */
static void link_chains(builder *b, kn_planned_link *links) {
    kn_cpu_step *steps = b->program->steps;
    for (int first = 0, count; first < b->placed; first += count) {
        count = b->chain_end[first] - first + 1;
        if (count > 1) links += kn_link_steps(steps + first, count, b->isa, b->uses, links);
    }
    for (int i = 0; i < b->placed; i++)
        b->last_use[steps[i].result] = b->chain_end[b->last_use[steps[i].result]];
}

static bool needs_register(const kn_cpu_step *step) {
    return step->run != kn_step_store && step->run != kn_step_product &&
           step->run != kn_step_repeat_period && !step->stays_in_accumulator;
}

/* Lets a step write into the buffer of its store, once nothing needs that buffer's old values. */
static void bind_stores(builder *b) {
    kn_cpu_step *steps = b->program->steps;
    const int count = b->program->phase_start[KN_CPU_PHASE_COUNT];
    for (const kn_cpu_step *store = steps; store < steps + count; store++) {
        if (store->run != kn_step_store) continue;
        const int place = b->place[store->operands[0]];
        bool is_safe = needs_register(&steps[place]) && steps[place].run != kn_step_fold;
        for (const kn_cpu_step *load = steps; load < steps + count; load++) {
            if (load->run == kn_step_load && load->buffer == store->buffer)
                is_safe = is_safe && b->last_use[load->result] <= place;
        }
        if (is_safe) steps[place].store = store;
    }
}

static size_t take_scratch(kn_vector_program *program, int64_t elements, size_t size) {
    const size_t home = program->scratch_bytes;
    program->scratch_bytes += kn_round_up((size_t)elements * size, KN_ALIGNMENT);
    return home;
}

/* For 32 bits and less, and for 64. */
typedef struct free_registers {
    size_t homes[2][KN_MAX_STEPS];
    int count[2];
} free_registers;

static void free_dead_registers(builder *b, const kn_cpu_step *user, int place,
                                free_registers *unused) {
    for (int j = -1; j < KN_MAX_OPERANDS && (j < 0 || user->operands[j] >= 0); j++) {
        const int value = j < 0 ? user->result : user->operands[j];
        const kn_cpu_step *dying = &b->program->steps[b->place[value]];
        if (b->last_use[value] != place || b->place[value] < b->program->phase_start[KN_CPU_BODY])
            continue;
        b->last_use[value] = -1;
        if (!needs_register(dying) || dying->run == kn_step_fold) continue;
        unused->homes[dying->size == 8][unused->count[dying->size == 8]++] = dying->home;
    }
}

static void assign_registers(builder *b) {
    kn_vector_program *program = b->program;
    const int first = program->phase_start[KN_CPU_BODY];
    free_registers unused;
    unused.count[0] = unused.count[1] = 0;
    for (int i = first; i < program->phase_start[KN_CPU_PHASE_COUNT]; i++) {
        kn_cpu_step *step = &program->steps[i];
        const bool is_wide = step->size == 8;
        /* Accumulators live from tile to tile, so they share with nothing. */
        if (needs_register(step)) {
            step->home = unused.count[is_wide] && step->run != kn_step_fold
                             ? unused.homes[is_wide][--unused.count[is_wide]]
                             : take_scratch(program, program->tile, is_wide ? 8 : 4);
        }
        /* Only the steps of the chain that ends here, and their operands, can die. */
        for (int user = i; b->chain_end[i] == i && user >= first && b->chain_end[user] == i; user--)
            free_dead_registers(b, &program->steps[user], i, &unused);
    }
    for (kn_cpu_step *step = program->steps; step < program->steps + first; step++)
        step->home = take_scratch(program, step->length + KN_BLOCK, step->size);
}

static double cost_of(const builder *b, const kn_cpu_step *step) {
    const double vector = 1.0 / b->isa->lanes;
    if (step->run == kn_step_scalar) return kn_dtype_is_float(step->operand_type) ? 8 : 2;
    if (step->op == KN_OP_GATHER || step->op == KN_OP_IOTA) return 2;
    if (step->op == KN_OP_RANDOM) return 20 * vector;
    if (step->access && step->access->rank > 1) return 4 * vector;
    if (step->op == KN_OP_SQRT || step->op == KN_OP_DIV) return 5 * vector;
    return (kn_ops[step->op].is_transcendental ? 12 : 1) * vector;
}

static void estimate_cost(const builder *b) {
    kn_vector_program *program = b->program;
    for (int i = 0; i < program->phase_start[KN_CPU_PHASE_COUNT]; i++) {
        const kn_cpu_step *step = &program->steps[i];
        if (step->level == KN_LEVEL_FULL || step->run == kn_step_fold)
            program->cost += cost_of(b, step);
        else if (step->level == KN_LEVEL_REDUCED)
            program->cost += cost_of(b, step) / (double)b->kernel->reduction.extent;
    }
}

static bool is_stream(const builder *b, const kn_cpu_step *step) {
    /* A GEMM's tiles do not follow each other, so it prefetches for its epilogue itself. */
    if (kn_is_product(b->kernel)) return false;
    const bool moves = step->run == kn_step_load || step->run == kn_step_store;
    return moves && step->level == KN_LEVEL_FULL && step->size == 4 && step->access->rank == 1 &&
           step->access->stride[0] == 1 && b->kernel->count >= MIN_STREAM_POSITIONS;
}

/* Memory would idle during arithmetic, so the slowest steps prefetch the next tile meanwhile. */
static void assign_streams(const builder *b) {
    kn_cpu_step *body = b->program->steps + b->program->phase_start[KN_CPU_BODY];
    const kn_cpu_step *end = b->program->steps + b->program->phase_start[KN_CPU_FINISH];
    for (const kn_cpu_step *stream = body; stream < end; stream++) {
        if (!is_stream(b, stream)) continue;
        if (stream->run == kn_step_store && b->kernel->buffers[stream->buffer].is_read) continue;
        kn_cpu_step *slowest = NULL;
        for (kn_cpu_step *step = body; step < end; step++) {
            if (!kn_ops[step->op].is_elementwise || step->run == kn_step_scalar) continue;
            if (step->stream || step->level != KN_LEVEL_FULL) continue;
            if (!slowest || cost_of(b, step) > cost_of(b, slowest)) slowest = step;
        }
        if (slowest) slowest->stream = stream;
    }
}

kn_status kn_vector_program_build(kn_vector_program *program, const kn_kernel *kernel,
                                  const kn_isa *isa, int64_t tile) {
    *program = (kn_vector_program){.kernel = kernel, .isa = isa, .tile = tile, .grain = tile};
    /* Clearing all of it would take longer than the rest, so `add` clears each step's entries. */
    builder *b = kn_alloc_aligned(sizeof *b);
    if (!b) return KN_ERROR_MEMORY;
    b->count = b->placed = b->waiting_count = 0;
    b->program = program;
    b->kernel = kernel;
    b->isa = isa;
    for (int i = 0; i < kernel->instruction_count; i++)
        b->step_of[i] = add_instruction(b, &kernel->instructions[i]);
    add_stores(b);
    count_uses(b);
    /* The links follow the steps. */
    program->steps = kn_alloc((size_t)b->count,
                              sizeof *program->steps + KN_LINKS_PER_STEP * sizeof(kn_planned_link));
    if (program->steps) {
        order_steps(b);
        bind_stores(b);
        assign_streams(b);
        link_chains(b, (kn_planned_link *)(program->steps + b->count));
        assign_registers(b);
        estimate_cost(b);
    }
    kn_free_aligned(b);
    return program->steps ? KN_OK : KN_ERROR_MEMORY;
}

void kn_vector_program_free(kn_vector_program *program) {
    kn_free(program->steps);
    program->steps = NULL;
}
