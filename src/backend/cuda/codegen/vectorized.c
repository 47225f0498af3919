/* Decides for each load and store whether it can be one aligned vector access, and writes it as
 * that or element by element. Loads come before the arithmetic, so that their latencies overlap. */
#include "backend/cuda/codegen/vectorized.h"

#include "backend/codegen/scalar.h"

#define MOST_FETCHED_BYTES 256 /* of registers */
#define MOST_UNROLLED 768      /* instructions, which NVRTC's time grows with */
#define PHILOX_INSTRUCTIONS 40
#define MOST_INDEX_DEPTH 6

/* Iota and random numbers address no memory, so their addresses may always need 64 bits. */
static void write_address(kn_cuda_code *code, const char *name, const kn_access *access,
                          const char *position, bool is_wide) {
    kn_term (*const number)(kn_cuda_code *, const char *, int64_t) =
        is_wide ? kn_cuda_wide : kn_cuda_index;
    const char *type = is_wide ? "u64" : "idx";
    if (kn_access_is_identity(access)) {
        KN_EMIT(code, "const %s %s = %s;\n", type, name, position);
        return;
    }
    KN_EMIT(code, "%s %s = %s;\n", type, name, number(code, NULL, access->offset).text);
    if (access->offset_parameter != KN_NO_PARAMETER) {
        KN_EMIT(code, "%s += (%s)%s;\n", name, type,
                kn_cuda_wide_parameter(code, access->offset_parameter).text);
    }
    int outermost = 0;
    while (outermost < access->rank && access->stride[outermost] == 0) outermost++;
    if (outermost == access->rank) return;
    KN_EMIT(code, "{\nidx rest = %s;\n", position);
    for (int part = access->rank - 1; part >= outermost; part--) {
        const kn_term digit = part
                                  ? kn_term_of("take_digit(rest, %s)",
                                               kn_cuda_divisor(code, NULL, access->size[part]).text)
                                  : kn_term_of("rest");
        if (access->stride[part] == 0)
            KN_EMIT(code, "%s;\n", digit.text);
        else if (access->stride[part] == 1 && part == access->rank - 1)
            KN_EMIT(code, "%s += %s;\n", name, digit.text);
        else
            KN_EMIT(code, "%s += %s * %s;\n", name, digit.text,
                    number(code, NULL, access->stride[part]).text);
    }
    KN_EMIT(code, "}\n");
}

void kn_cuda_write_address(kn_cuda_code *code, const char *name, const kn_access *access,
                           const char *position) {
    write_address(code, name, access, position, false);
}

bool kn_cuda_is_aligned(const kn_access *access, int width) {
    for (int part = 0; part < access->rank - 1; part++)
        if (access->stride[part] % width) return false;
    return access->offset % width == 0 && access->offset_parameter == KN_NO_PARAMETER;
}

bool kn_cuda_ignores_axis(const kn_access *access, int64_t size, int64_t inner) {
    int64_t low = 1;
    for (int part = access->rank - 1; part >= 0; low *= access->size[part--]) {
        const bool is_apart = inner % (low * access->size[part]) == 0 || low % (inner * size) == 0;
        if (access->stride[part] && !is_apart) return false;
    }
    return true;
}

/* Whether a pack lies within one run of the innermost part. */
static bool is_in_one_run(const kn_access *access, int width) {
    return width > 1 && access->size[access->rank - 1] % width == 0;
}

static bool is_contiguous(const kn_access *access, int width) {
    return is_in_one_run(access, width) && access->stride[access->rank - 1] == 1;
}

/* Opens a loop over the pack in which `a` is each element's address. Two braces close it. */
static void open_elements(kn_cuda_code *code, const kn_access *access, int width, bool is_wide) {
    if (!is_in_one_run(access, width)) {
        KN_EMIT(code, "{\nEACH(j, %d) {\n", width);
        write_address(code, "a", access, "p + j", is_wide);
        return;
    }
    const int64_t stride = access->stride[access->rank - 1];
    KN_EMIT(code, "{\n");
    write_address(code, "first", access, "p", is_wide);
    const kn_term step = stride == 0 || stride == 1 ? kn_term_of("%d", (int)stride)
                         : is_wide                  ? kn_cuda_wide(code, NULL, stride)
                                                    : kn_cuda_index(code, NULL, stride);
    KN_EMIT(code, "EACH(j, %d) {\nconst %s a = first + j * %s;\n", width, is_wide ? "u64" : "idx",
            step.text);
}

/* An expression for an address that is kept inside the buffer if the access is guarded. */
static kn_term confined(kn_cuda_code *code, const kn_instruction *load, const char *address) {
    const kn_kernel *kernel = code->source.kernel;
    if (!kernel->accesses[load->access].guarded) return kn_term_of("%s", address);
    return kn_term_of("LESSER(%s, %s)", address,
                      kn_cuda_index(code, NULL, kernel->buffers[load->buffer].count - 1).text);
}

static void write_load(kn_cuda_code *code, int index, int width) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_instruction *load = &kernel->instructions[index];
    const kn_access *access = &kernel->accesses[load->access];
    if (!is_contiguous(access, width)) {
        open_elements(code, access, width, false);
        KN_EMIT(code, "l%d[item].at[j] = args.b%d[%s];\n}\n}\n", index, load->buffer,
                confined(code, load, "a").text);
        return;
    }
    KN_EMIT(code, "{\n");
    write_address(code, "a", access, "p", false);
    if (access->guarded || !kn_cuda_is_aligned(access, width)) {
        const int64_t count = kernel->buffers[load->buffer].count;
        const kn_term end = kn_cuda_index(code, NULL, count / width * width);
        KN_EMIT(code,
                "if (a %% %d || a >= %s) {\nEACH(j, %d) l%d[item].at[j] = args.b%d[%s];\n} else ",
                width, end.text, width, index, load->buffer, confined(code, load, "a + j").text);
    }
    KN_EMIT(code, "l%d[item] = AT(L%d, args.b%d + a);\n}\n", index, index, load->buffer);
}

static void write_random(kn_cuda_code *code, int index, int width) {
    const kn_instruction *random = &code->source.kernel->instructions[index];
    const kn_access *access = &code->source.kernel->accesses[random->access];
    const kn_term key = kn_cuda_wide_parameter(code, random->parameter);
    const kn_term stream = kn_cuda_wide_parameter(code, random->parameter + 1);
    if (width % 4 == 0 && is_contiguous(access, width) && kn_cuda_is_aligned(access, 4)) {
        KN_EMIT(code, "{\n");
        write_address(code, "a", access, "p", true);
        KN_EMIT(code, "EACH(j, %d) philox_block(l%d[item].at + 4 * j, a + 4 * j, %s, %s);\n}\n",
                width / 4, index, key.text, stream.text);
        return;
    }
    open_elements(code, access, width, true);
    KN_EMIT(code, "l%d[item].at[j] = philox(a, %s, %s);\n}\n}\n", index, key.text, stream.text);
}

/* The type of what the instruction fetches, or NULL if it fetches nothing. */
static const char *fetched_type(const kn_kernel *kernel, const kn_instruction *instruction) {
    switch (instruction->op) {
    case KN_OP_LOAD: return kn_dtype_name(kernel->buffers[instruction->buffer].dtype);
    case KN_OP_GATHER: return "idx";
    case KN_OP_IOTA:
    case KN_OP_RANDOM: return kn_dtype_name(instruction->type);
    default: return NULL;
    }
}

bool kn_cuda_is_fetched(const kn_kernel *kernel, int instruction) {
    return fetched_type(kernel, &kernel->instructions[instruction]) != NULL;
}

bool kn_cuda_loads_shared_row(const kn_kernel *kernel, int instruction) {
    const kn_instruction *load = &kernel->instructions[instruction];
    return kernel->kind == KN_KERNEL_ROW && load->op == KN_OP_LOAD && kernel->reduction.outer > 1 &&
           kn_cuda_ignores_axis(&kernel->accesses[load->access], kernel->reduction.outer,
                                kernel->reduction.extent);
}

void kn_cuda_declare_fetches(kn_cuda_code *code, const kn_cuda_section *section, int items) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const char *type = fetched_type(kernel, &kernel->instructions[i]);
        if (!type || !section->computes[i] || code->is_hoisted[i]) continue;
        KN_EMIT(code, "typedef PACK(%s, %d) L%d;\nL%d l%d[%d];\n", type, section->width, i, i, i,
                items);
    }
}

void kn_cuda_write_fetches(kn_cuda_code *code, const kn_cuda_section *section) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        if (!section->computes[i] || !fetched_type(kernel, instruction) || code->is_hoisted[i])
            continue;
        if (instruction->op == KN_OP_LOAD) {
            write_load(code, i, section->width);
        } else if (instruction->op == KN_OP_RANDOM) {
            write_random(code, i, section->width);
        } else {
            open_elements(code, &kernel->accesses[instruction->access], section->width,
                          instruction->type == KN_I64 && instruction->op == KN_OP_IOTA);
            KN_EMIT(code, "l%d[item].at[j] = a;\n}\n}\n", i);
        }
    }
}

void kn_cuda_mark_hoisted(kn_cuda_code *code, int64_t size, int64_t inner) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *load = &kernel->instructions[i];
        code->is_hoisted[i] = load->op == KN_OP_LOAD && load->level == KN_LEVEL_FULL && size > 1 &&
                              kn_cuda_ignores_axis(&kernel->accesses[load->access], size, inner);
    }
}

void kn_cuda_write_hoisted(kn_cuda_code *code, int width, const char *position) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (!code->is_hoisted[i]) continue;
        KN_EMIT(
            code,
            "typedef PACK(%s, %d) L%d;\nL%d l%d[1];\n{\nconst int item = 0;\nconst idx p = %s;\n",
            fetched_type(kernel, &kernel->instructions[i]), width, i, i, i, position);
        write_load(code, i, width);
        KN_EMIT(code, "}\n");
    }
}

/* Whether the instruction has one value for a whole pack. */
static bool is_same_in_pack(const kn_kernel *kernel, int index, int width, int depth) {
    const kn_instruction *instruction = &kernel->instructions[index];
    if (instruction->level == KN_LEVEL_UNIFORM) return true;
    if (depth == MOST_INDEX_DEPTH || instruction->level != KN_LEVEL_FULL ||
        instruction->op == KN_OP_PRODUCT)
        return false;
    if (kn_ops[instruction->op].has_access) {
        const kn_access *access = &kernel->accesses[instruction->access];
        if (!is_in_one_run(access, width) || access->stride[access->rank - 1]) return false;
    }
    for (int i = 0; i < kn_op_operand_count(instruction->op); i++) {
        if (!is_same_in_pack(kernel, instruction->operands[i], width, depth + 1)) return false;
    }
    return true;
}

/* As where whole rows are picked: one aligned vector access, into wN, serves the pack. */
static bool gathers_packs(const kn_kernel *kernel, const kn_instruction *gather, int width) {
    if (gather->op != KN_OP_GATHER) return false;
    const kn_access *access = &kernel->accesses[gather->access];
    return is_contiguous(access, width) && kn_cuda_is_aligned(access, width) && !access->guarded &&
           gather->index_stride % width == 0 &&
           is_same_in_pack(kernel, gather->operands[0], width, 0);
}

static bool is_paired(const kn_kernel *kernel, int buffer, int access, int width) {
    return kernel->buffers[buffer].dtype == KN_BF16 &&
           is_contiguous(&kernel->accesses[access], width);
}

static void write_value(kn_cuda_code *code, int index, int width) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_instruction *instruction = &kernel->instructions[index];
    if (!fetched_type(kernel, instruction)) {
        kn_write_instruction(&code->source, index, NULL);
        return;
    }
    const char *item = code->is_hoisted[index] ? "0" : "item";
    kn_term value = kn_term_of("l%d[%s].at[j]", index, item);
    if (instruction->op == KN_OP_GATHER) {
        const kn_term last = kn_cuda_index(code, NULL, instruction->index_limit - 1);
        const kn_term stride = kn_cuda_index(code, NULL, instruction->index_stride);
        KN_EMIT(code, "const idx g%d = %s + clamp_index(v%d, %s) * %s;\n", index, value.text,
                instruction->operands[0], last.text, stride.text);
        value = kn_term_of("args.b%d[%s]", instruction->buffer,
                           confined(code, instruction, kn_term_of("g%d", index).text).text);
    }
    if (gathers_packs(kernel, instruction, width)) {
        KN_EMIT(code, "if (j == 0) w%d = AT(W%d, &%s);\n", index, index, value.text);
        value = kn_term_of("w%d.at[j]", index);
    }
    if (instruction->op == KN_OP_LOAD &&
        is_paired(kernel, instruction->buffer, instruction->access, width)) {
        KN_EMIT(code, "const f32 v%d = from_paired_bf16(l%d[%s].at, j);\n", index, index, item);
        return;
    }
    const bool reads_memory = instruction->op == KN_OP_LOAD || instruction->op == KN_OP_GATHER;
    KN_EMIT(code, "const %s v%d = %s(%s);\n", kn_dtype_name(instruction->type), index,
            reads_memory ? kn_cuda_loader(kernel->buffers[instruction->buffer].dtype) : "",
            value.text);
}

static void write_store(kn_cuda_code *code, int index, int width) {
    const kn_store *store = &code->source.kernel->stores[index];
    const kn_access *access = &code->source.kernel->accesses[store->access];
    if (!is_contiguous(access, width)) {
        open_elements(code, access, width, false);
        KN_EMIT(code, "args.b%d[a] = s%d.at[j];\n}\n}\n", store->buffer, index);
        return;
    }
    KN_EMIT(code, "{\n");
    write_address(code, "a", access, "p", false);
    if (!kn_cuda_is_aligned(access, width)) {
        KN_EMIT(code, "if (a %% %d) {\nEACH(j, %d) args.b%d[a + j] = s%d.at[j];\n} else ", width,
                width, store->buffer, index);
    }
    KN_EMIT(code, "AT(S%d, args.b%d + a) = s%d;\n}\n", index, store->buffer, index);
}

static bool is_stored_by(const kn_cuda_section *section, const kn_store *store) {
    return section->has_stores && store->level == section->level;
}

/* Brings in the reduced values that earlier sections left. */
static void write_imports(kn_cuda_code *code, const kn_cuda_section *section) {
    const kn_kernel *kernel = code->source.kernel;
    bool is_used[KN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < kernel->store_count; i++)
        is_used[kernel->stores[i].value] |= is_stored_by(section, &kernel->stores[i]);
    for (int i = kernel->instruction_count - 1; i >= 0; i--) {
        const kn_instruction *instruction = &kernel->instructions[i];
        for (int j = 0; section->computes[i] && j < kn_op_operand_count(instruction->op); j++)
            is_used[instruction->operands[j]] = true;
        if (!is_used[i] || section->computes[i] || instruction->level != KN_LEVEL_REDUCED) continue;
        KN_EMIT(code, "const %s v%d = r%d[j %% OUTPUTS];\n", kn_dtype_name(instruction->type), i,
                i);
    }
}

void kn_cuda_write_pack(kn_cuda_code *code, const kn_cuda_section *section) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->store_count; i++) {
        if (!is_stored_by(section, &kernel->stores[i])) continue;
        KN_EMIT(code, "typedef PACK(%s, %d) S%d;\nS%d s%d;\n",
                kn_dtype_name(kernel->buffers[kernel->stores[i].buffer].dtype), section->width, i,
                i, i);
    }
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *gather = &kernel->instructions[i];
        if (!section->computes[i] || !gathers_packs(kernel, gather, section->width)) continue;
        KN_EMIT(code, "typedef PACK(%s, %d) W%d;\nW%d w%d;\n",
                kn_dtype_name(kernel->buffers[gather->buffer].dtype), section->width, i, i, i);
    }
    KN_EMIT(code, "EACH(j, %d) {\n%s", section->width, section->opening ? section->opening : "");
    write_imports(code, section);
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (section->takes && section->takes[i])
            KN_EMIT(code, "const %s v%d = c%d[item][j];\n",
                    kn_dtype_name(kernel->instructions[i].type), i, i);
        if (!section->computes[i]) continue;
        write_value(code, i, section->width);
        if (section->saves && section->saves[i]) KN_EMIT(code, "c%d[item][j] = v%d;\n", i, i);
        if (section->level == KN_LEVEL_REDUCED) KN_EMIT(code, "r%d[j] = v%d;\n", i, i);
    }
    for (int i = 0, sums = 0; i < kernel->store_count; i++) {
        const kn_store *store = &kernel->stores[i];
        if (store->level == KN_LEVEL_COLUMN && section->has_stores &&
            section->level == KN_LEVEL_FULL)
            KN_EMIT(code, "COLUMN_SUM(%d).at[j] += v%d;\n", sums++, store->value);
        if (!is_stored_by(section, store)) continue;
        if (is_paired(kernel, store->buffer, store->access, section->width)) {
            KN_EMIT(code, "to_paired_bf16(s%d.at, j, v%d);\n", i, store->value);
            continue;
        }
        KN_EMIT(code, "s%d.at[j] = %s(v%d);\n", i,
                kn_cuda_storer(kernel->buffers[store->buffer].dtype), store->value);
    }
    KN_EMIT(code, "%s}\n", section->closing ? section->closing : "");
    for (int i = 0; i < kernel->store_count; i++)
        if (is_stored_by(section, &kernel->stores[i])) write_store(code, i, section->width);
}

void kn_cuda_write_uniforms(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    for (int i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].level == KN_LEVEL_UNIFORM) write_value(code, i, 1);
}

void kn_cuda_write_section(kn_cuda_code *code, const kn_cuda_section *section,
                           const char *position) {
    KN_EMIT(code, "{\nconst int item = 0;\n");
    if (position) KN_EMIT(code, "const idx p = %s;\n", position);
    kn_cuda_declare_fetches(code, section, 1);
    kn_cuda_write_fetches(code, section);
    kn_cuda_write_pack(code, section);
    KN_EMIT(code, "}\n");
}

kn_cuda_section kn_cuda_whole_program(const kn_kernel *kernel, int width) {
    kn_cuda_section section = {.level = KN_LEVEL_FULL, .width = width, .has_stores = true};
    for (int i = 0; i < kernel->instruction_count; i++)
        section.computes[i] = kernel->instructions[i].level == KN_LEVEL_FULL;
    return section;
}

int kn_cuda_affordable_items(const kn_cuda_code *code, int width, int most) {
    const kn_kernel *kernel = code->source.kernel;
    size_t bytes = 1;
    int instructions = 1;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *fetch = &kernel->instructions[i];
        if (fetch->level != KN_LEVEL_FULL) continue;
        instructions += width * (fetch->op == KN_OP_RANDOM ? PHILOX_INSTRUCTIONS : 1);
        if (!fetched_type(kernel, fetch) || code->is_hoisted[i] ||
            kn_cuda_loads_shared_row(kernel, i))
            continue;
        const kn_access *access = &kernel->accesses[fetch->access];
        const bool is_one_value =
            fetch->op == KN_OP_IOTA ||
            (is_in_one_run(access, width) && access->stride[access->rank - 1] == 0);
        const kn_dtype dtype =
            fetch->op == KN_OP_LOAD ? kernel->buffers[fetch->buffer].dtype : KN_U32;
        bytes += kn_dtype_size(dtype) * (size_t)(is_one_value ? 1 : width);
    }
    const int items = KN_MIN((int)(MOST_FETCHED_BYTES / bytes), MOST_UNROLLED / instructions);
    return KN_MAX(KN_MIN(items, most), 1);
}
