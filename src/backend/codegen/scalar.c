/* Turns each instruction into one statement in the dialect's spelling, and each strided access into
 * a small function that computes its address. */
#include "backend/codegen/scalar.h"

enum { WRITTEN_NARROW = 1, WRITTEN_WIDE = 2 };

static kn_term wide_word(kn_source *source, int64_t value) {
    const kn_term low = kn_source_word(source, value);
    const kn_term high = kn_source_word(source, kn_word_of((uint64_t)value, KN_WORD_HIGH));
    return kn_term_of("wide(%s, %s)", low.text, high.text);
}

static kn_term wide_parameter(kn_source *source, int parameter) {
    const kn_term low = kn_source_parameter(source, parameter, KN_WORD_LOW);
    const kn_term high = kn_source_parameter(source, parameter, KN_WORD_HIGH);
    return kn_term_of("wide(%s, %s)", low.text, high.text);
}

static void add_to_address(kn_source *source, const char *digit, int64_t stride, bool is_wide) {
    if (is_wide) {
        kn_text_append(&source->functions, "address = wide_add(address, wide_scale(%s, %s));\n",
                       wide_word(source, stride).text, digit);
    } else {
        kn_text_append(&source->functions, "address += %s * %s;\n", digit,
                       kn_source_word(source, stride).text);
    }
}

/* A wide address has 64 bits; iota and random numbers need them, as they address no memory. */
static void write_access(kn_source *source, const char *name, const kn_access *access,
                         bool is_wide) {
    const kn_dialect *dialect = source->dialect;
    kn_text *text = &source->functions;
    const char *type = is_wide ? "wide" : "u32";
    kn_source_expand(text, dialect->function, type, name, NULL, NULL);
    const kn_term offset =
        is_wide ? wide_word(source, access->offset) : kn_source_word(source, access->offset);
    kn_source_expand(text, dialect->variable, type, "address", offset.text, NULL);
    if (access->offset_parameter != KN_NO_PARAMETER && is_wide) {
        kn_text_append(text, "address = wide_add(address, %s);\n",
                       wide_parameter(source, access->offset_parameter).text);
    } else if (access->offset_parameter != KN_NO_PARAMETER) {
        kn_text_append(text, "address += %s;\n",
                       kn_source_parameter(source, access->offset_parameter, KN_WORD_LOW).text);
    }
    kn_source_expand(text, dialect->variable, "u32", "rest", "p", NULL);
    for (int part = access->rank - 1; part > 0; part--) {
        const kn_term size = kn_source_word(source, access->size[part]);
        if (access->stride[part] != 0) {
            add_to_address(source, kn_term_of("(rest %% %s)", size.text).text, access->stride[part],
                           is_wide);
        }
        kn_text_append(text, "rest /= %s;\n", size.text);
    }
    if (access->stride[0] != 0) add_to_address(source, "rest", access->stride[0], is_wide);
    kn_text_append(text, "return address;\n}\n");
}

void kn_write_access(kn_source *source, const char *name, const kn_access *access) {
    write_access(source, name, access, false);
}

static kn_term address_term(kn_source *source, int index, const char *position, bool is_wide) {
    const kn_access *access = &source->kernel->accesses[index];
    if (kn_access_is_identity(access)) {
        return is_wide ? kn_term_of("wide(%s, 0u)", position) : kn_term_of("%s", position);
    }
    if (!source->written_accesses) {
        source->written_accesses = kn_alloc((size_t)source->kernel->access_count, 1);
    }
    const kn_term name = kn_term_of("%saddress%d", is_wide ? "wide_" : "", index);
    const uint8_t flag = is_wide ? WRITTEN_WIDE : WRITTEN_NARROW;
    if (!source->written_accesses) {
        source->is_out_of_memory = true;
    } else if (!(source->written_accesses[index] & flag)) {
        source->written_accesses[index] |= flag;
        write_access(source, name.text, access, is_wide);
    }
    return kn_term_of("%s(%s)", name.text, position);
}

static const char *type_name(const kn_source *source, kn_dtype dtype) {
    return kn_dtype_name(kn_source_dtype(source, dtype));
}

void kn_write_op(kn_source *source, kn_op op, kn_dtype dtype, const char *first, const char *second,
                 const char *third) {
    const kn_dialect *dialect = source->dialect;
    const char *pattern = dtype == KN_BOOL           ? dialect->bool_ops[op]
                          : kn_dtype_is_float(dtype) ? dialect->float_ops[op]
                                                     : dialect->integer_ops[op];
    if (!pattern) {
        static const char *const calls[] = {"_$T($0)", "_$T($0, $1)", "_$T($0, $1, $2)"};
        kn_text_append(&source->body, "%s", kn_op_name(op));
        pattern = calls[kn_op_operand_count(op) - 1];
    }
    kn_source_expand(&source->body, pattern, type_name(source, dtype), first, second, third);
}

static kn_term number_word(kn_source *source, uint64_t bits, int parameter, kn_word_kind kind) {
    return parameter == KN_NO_PARAMETER ? kn_source_word(source, kn_word_of(bits, kind))
                                        : kn_source_parameter(source, parameter, kind);
}

/* The constant `bits`, or the parameter if there is one. */
static kn_term number_term(kn_source *source, kn_dtype dtype, uint64_t bits, int parameter) {
    const kn_dtype computed = kn_source_dtype(source, dtype);
    const kn_word_kind kind = computed == dtype ? KN_WORD_LOW
                              : dtype == KN_I64 ? KN_WORD_SATURATED_SIGNED
                                                : KN_WORD_SATURATED_UNSIGNED;
    const kn_term low = number_word(source, bits, parameter, kind);
    if (dtype == KN_BOOL) return kn_term_of("is_true_u32(%s)", low.text);
    const kn_term high = kn_dtype_size(computed) == 8
                             ? number_word(source, bits, parameter, KN_WORD_HIGH)
                             : kn_term_of("0u");
    return kn_term_of("unpack_%s(wide(%s, %s))", kn_dtype_name(computed), low.text, high.text);
}

kn_term kn_constant_term(kn_source *source, kn_dtype dtype, uint64_t bits) {
    return number_term(source, dtype, bits, KN_NO_PARAMETER);
}

static void write_cast(kn_source *source, kn_dtype to, kn_dtype from, const char *operand) {
    to = kn_source_dtype(source, to);
    from = kn_source_dtype(source, from);
    if (to == from) {
        kn_text_append(&source->body, "%s", operand);
    } else if (to == KN_BOOL) {
        kn_text_append(&source->body, "is_true_%s(%s)", kn_dtype_name(from), operand);
    } else if (kn_dtype_is_integer(to) && kn_dtype_is_integer(from)) {
        /* The width changes first, so that the operand's own sign decides how it is extended. */
        const kn_term resized =
            kn_term_of("%c%zu", kn_dtype_is_unsigned(from) ? 'u' : 'i', 8 * kn_dtype_size(to));
        kn_text inner = {0};
        kn_source_expand(&inner, source->dialect->convert, resized.text, operand, NULL, NULL);
        kn_source_expand(&source->body, source->dialect->convert, kn_dtype_name(to),
                         kn_text_string(&inner), NULL, NULL);
        source->is_out_of_memory |= inner.failed;
        kn_text_free(&inner);
    } else {
        kn_source_expand(&source->body, source->dialect->convert, kn_dtype_name(to), operand, NULL,
                         NULL);
    }
}

static bool needs_conversion(const kn_source *source, int buffer) {
    return source->converts_f16 && source->kernel->buffers[buffer].dtype == KN_F16;
}

static void write_load(kn_source *source, const kn_instruction *load, const char *position) {
    const kn_kernel *kernel = source->kernel;
    kn_term address = address_term(source, load->access, position, false);
    if (load->op == KN_OP_GATHER) {
        const kn_term last = kn_source_word(source, load->index_limit - 1);
        const kn_term stride = kn_source_word(source, load->index_stride);
        address = kn_term_of("%s + clamp_index_%s(v%d, %s) * %s", address.text,
                             type_name(source, kernel->instructions[load->operands[0]].type),
                             load->operands[0], last.text, stride.text);
    }
    if (kernel->accesses[load->access].guarded) {
        address = kn_term_of("min_u32(%s, %s)", address.text,
                             kn_source_word(source, kernel->buffers[load->buffer].count - 1).text);
    }
    if (needs_conversion(source, load->buffer)) kn_text_append(&source->body, "f32");
    kn_text_append(&source->body, "%s(b%d[%s])", load->type == KN_BOOL ? "is_true_u32" : "",
                   load->buffer, address.text);
}

static void write_random(kn_source *source, const kn_instruction *random, const char *position) {
    const kn_term address = address_term(source, random->access, position, true);
    const kn_term key = wide_parameter(source, random->parameter);
    const kn_term stream = wide_parameter(source, random->parameter + 1);
    kn_text_append(&source->body, "philox(%s, %s, %s)", address.text, key.text, stream.text);
}

static void write_expression(kn_source *source, const kn_instruction *instruction,
                             const char *position) {
    kn_text *text = &source->body;
    const kn_dtype type = instruction->type;
    kn_term operands[3] = {0};
    kn_dtype operand_type = type;
    for (int i = 0; i < kn_op_operand_count(instruction->op); i++) {
        operands[i] = kn_term_of("v%d", instruction->operands[i]);
        operand_type = source->kernel->instructions[instruction->operands[i]].type;
    }
    switch (instruction->op) {
    case KN_OP_CAST: write_cast(source, type, operand_type, operands[0].text); break;
    case KN_OP_NARROW:
        if (kn_compute_dtype(instruction->narrow_to) != instruction->narrow_to) {
            kn_text_append(text, "narrow_%s", kn_dtype_name(instruction->narrow_to));
        }
        kn_text_append(text, "(%s)", operands[0].text);
        break;
    case KN_OP_CONSTANT:
        kn_text_append(text, "%s", kn_constant_term(source, type, instruction->bits).text);
        break;
    case KN_OP_PARAMETER:
        kn_text_append(text, "%s", number_term(source, type, 0, instruction->parameter).text);
        break;
    case KN_OP_LOAD:
    case KN_OP_GATHER: write_load(source, instruction, position); break;
    case KN_OP_IOTA:
        kn_text_append(text, "unpack_%s(%s)", type_name(source, type),
                       address_term(source, instruction->access, position, true).text);
        break;
    case KN_OP_RANDOM: write_random(source, instruction, position); break;
    case KN_OP_PRODUCT: kn_text_append(text, "product"); break;
    default:
        kn_write_op(source, instruction->op, operand_type, operands[0].text, operands[1].text,
                    operands[2].text);
    }
}

void kn_write_instruction(kn_source *source, int index, const char *position) {
    const kn_instruction *instruction = &source->kernel->instructions[index];
    /* The expression is written aside, since the dialect decides where in the line it goes. */
    const kn_text statements = source->body;
    source->body = (kn_text){0};
    write_expression(source, instruction, position);
    kn_text expression = source->body;
    source->body = statements;
    kn_source_expand(&source->body, source->dialect->value, type_name(source, instruction->type),
                     kn_term_of("v%d", index).text, kn_text_string(&expression), NULL);
    source->is_out_of_memory |= expression.failed;
    kn_text_free(&expression);
}

void kn_write_stores(kn_source *source, kn_level level, const char *position) {
    const kn_kernel *kernel = source->kernel;
    for (int i = 0; i < kernel->store_count; i++) {
        const kn_store *store = &kernel->stores[i];
        if (store->level != level) continue;
        const kn_dtype dtype = kernel->buffers[store->buffer].dtype;
        kn_text_append(&source->body, "b%d[%s] = ", store->buffer,
                       address_term(source, store->access, position, false).text);
        const kn_term value = kn_term_of("v%d", store->value);
        if (needs_conversion(source, store->buffer)) {
            kn_source_expand(&source->body, source->dialect->convert, "f16", value.text, NULL,
                             NULL);
        } else {
            write_cast(source, dtype == KN_BOOL ? KN_U32 : dtype,
                       kernel->instructions[store->value].type, value.text);
        }
        kn_text_append(&source->body, ";\n");
    }
}
