/* Walks the fields of kernel.h and claim.h. A field that is added there is added here. */
#include "kernel/visit.h"

#include <string.h>

static void visit_bits(void *bits, kn_size_visitor *visit, void *context) {
    int64_t number;
    memcpy(&number, bits, sizeof number);
    visit(context, &number, 1);
    /* A visitor that only reads may get a kernel that other threads use. */
    if (memcmp(bits, &number, sizeof number) != 0) memcpy(bits, &number, sizeof number);
}

/* The accesses that are part of the kernel's shape. */
static int operand_accesses(kn_kernel *kernel, kn_access *accesses[3]) {
    if (kernel->kind == KN_KERNEL_MATMUL) {
        accesses[0] = &kernel->matmul.a.batch;
        accesses[1] = &kernel->matmul.b.batch;
        return 2;
    }
    if (kernel->kind != KN_KERNEL_SCATTER) return 0;
    accesses[0] = &kernel->scatter.base;
    accesses[1] = &kernel->scatter.index;
    accesses[2] = &kernel->scatter.source;
    return 3;
}

static void visit_access(kn_access *access, kn_size_visitor *visit, void *context) {
    visit(context, &access->offset, 1);
    visit(context, access->size, access->rank);
    visit(context, access->stride, access->rank);
}

#define VISIT_EACH(...)                                                                            \
    for (int64_t *const *at = (int64_t *const[]){__VA_ARGS__, NULL}; *at; at++)                    \
    visit(context, *at, 1)

static void visit_shape(kn_kernel *kernel, kn_size_visitor *visit, void *context) {
    if (kernel->kind == KN_KERNEL_REDUCE || kernel->kind == KN_KERNEL_ROW) {
        VISIT_EACH(&kernel->reduction.outer, &kernel->reduction.extent, &kernel->reduction.inner);
    } else if (kernel->kind == KN_KERNEL_MATMUL) {
        kn_matmul_shape *shape = &kernel->matmul;
        VISIT_EACH(&shape->batches, &shape->m, &shape->n, &shape->k, &shape->a.row_stride,
                   &shape->a.column_stride, &shape->b.row_stride, &shape->b.column_stride);
    } else if (kn_is_conv(kernel)) {
        kn_conv_shape *shape = &kernel->conv;
        VISIT_EACH(&shape->batch, &shape->input_channels, &shape->output_channels,
                   &shape->weight_offset);
        visit(context, shape->input_size, 3);
        visit(context, shape->output_size, 3);
        visit(context, shape->kernel_size, 3);
        visit(context, shape->weight_stride, 5);
    } else if (kernel->kind == KN_KERNEL_SCATTER) {
        kn_scatter_shape *shape = &kernel->scatter;
        VISIT_EACH(&shape->outer, &shape->extent, &shape->inner, &shape->sources);
    } else if (kernel->kind == KN_KERNEL_CLAIM) {
        kn_visit_claim_sizes(kernel->claim, visit, context);
    }
}

void kn_visit_kernel_sizes(kn_kernel *kernel, kn_size_visitor *visit, void *context) {
    kn_access *operands[3];
    visit(context, &kernel->count, 1);
    visit_shape(kernel, visit, context);
    for (int i = operand_accesses(kernel, operands); i-- > 0;)
        visit_access(operands[i], visit, context);
    for (int i = 0; i < kernel->access_count; i++)
        visit_access(&kernel->accesses[i], visit, context);
    for (int i = 0; i < kernel->buffer_count; i++) visit(context, &kernel->buffers[i].count, 1);
    for (int i = 0; i < kernel->instruction_count; i++) {
        kn_instruction *instruction = &kernel->instructions[i];
        if (instruction->op == KN_OP_CONSTANT) visit_bits(&instruction->bits, visit, context);
        if (instruction->op == KN_OP_GATHER)
            VISIT_EACH(&instruction->index_stride, &instruction->index_limit);
    }
}

void kn_visit_claim_sizes(kn_claim *claim, kn_size_visitor *visit, void *context) {
    for (int i = 0; i < claim->setting_count; i++) visit_bits(&claim->settings[i], visit, context);
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        kn_claim_tensor *tensor = &claim->tensors[i];
        visit(context, &tensor->offset, 1);
        visit(context, tensor->dims, tensor->rank);
        visit(context, tensor->strides, tensor->rank);
    }
}

static void visit_offset(int *parameter, kn_parameter_visitor *visit, void *context) {
    if (*parameter != KN_NO_PARAMETER) visit(context, parameter, 1);
}

void kn_visit_claim_parameters(kn_claim *claim, kn_parameter_visitor *visit, void *context) {
    for (int i = 0; i < claim->input_count; i++)
        visit_offset(&claim->tensors[i].offset_parameter, visit, context);
}

void kn_visit_kernel_parameters(kn_kernel *kernel, kn_parameter_visitor *visit, void *context) {
    kn_access *operands[3];
    if (kernel->kind == KN_KERNEL_CLAIM) kn_visit_claim_parameters(kernel->claim, visit, context);
    for (int i = operand_accesses(kernel, operands); i-- > 0;)
        visit_offset(&operands[i]->offset_parameter, visit, context);
    for (int i = 0; i < kernel->access_count; i++)
        visit_offset(&kernel->accesses[i].offset_parameter, visit, context);
    for (int i = 0; i < kernel->instruction_count; i++) {
        kn_instruction *instruction = &kernel->instructions[i];
        if (instruction->op == KN_OP_PARAMETER) visit(context, &instruction->parameter, 1);
        if (instruction->op == KN_OP_RANDOM) visit(context, &instruction->parameter, 2);
    }
}

typedef struct word_writer {
    kn_words *words;
    bool fits;
} word_writer;

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static void write_sizes(void *context, int64_t *sizes, int count) {
    word_writer *writer = context;
    writer->fits &= kn_words_append(writer->words, sizes, (size_t)count);
}

static bool write_claim_structure(const kn_claim *claim, kn_words *words) {
    bool fits = KN_APPEND_WORDS(words, claim->kind, claim->input_count, claim->output_count,
                                claim->setting_count, (int64_t)(intptr_t)claim->definition);
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        const kn_claim_tensor *at = &claim->tensors[i];
        fits =
            fits && KN_APPEND_WORDS(words, at->buffer, at->offset_parameter, at->dtype, at->rank);
    }
    return fits;
}

bool kn_write_claim(const kn_claim *claim, kn_words *words) {
    word_writer writer = {words, write_claim_structure(claim, words)};
    kn_visit_claim_sizes((kn_claim *)claim, write_sizes, &writer);
    return writer.fits;
}

static bool write_shape_structure(const kn_kernel *kernel, kn_words *words) {
    const kn_matmul_shape *matmul = &kernel->matmul;
    const kn_conv_shape *conv = &kernel->conv;
    const kn_scatter_shape *scatter = &kernel->scatter;
    const kn_encoded_operands *encoded = &kernel->encoded;
    if (kn_is_product(kernel) &&
        !KN_APPEND_WORDS(words, encoded->zero_count, encoded->zeros[0], encoded->zeros[1],
                         encoded->quantized_bits, encoded->scales))
        return false;
    if (kernel->kind == KN_KERNEL_CLAIM) return write_claim_structure(kernel->claim, words);
    if (kernel->kind == KN_KERNEL_MATMUL)
        return KN_APPEND_WORDS(words, matmul->a.buffer, matmul->b.buffer, matmul->refuses_tf32,
                               matmul->grouped, matmul->ends_buffer);
    if (kernel->kind == KN_KERNEL_SCATTER) {
        return KN_APPEND_WORDS(words, scatter->combine, scatter->is_distinct, scatter->base_buffer,
                               scatter->index_buffer, scatter->source_buffer,
                               scatter->destination_buffer, scatter->order_buffer,
                               scatter->source_instruction);
    }
    return !kn_is_conv(kernel) ||
           (KN_APPEND_WORDS(words, conv->groups, conv->input, conv->output, conv->weight) &&
            kn_words_append(words, conv->stride, 3) && kn_words_append(words, conv->padding, 3) &&
            kn_words_append(words, conv->dilation, 3));
}

static bool write_access_structure(const kn_access *access, kn_words *words) {
    return KN_APPEND_WORDS(words, access->rank << 1 | access->guarded, access->offset_parameter);
}

/* Each is at least -1, and below 65,535. */
static int64_t packed(int a, int b, int c, int d) {
    return (int64_t)((uint64_t)(a + 1) << 48 | (uint64_t)(b + 1) << 32 | (uint64_t)(c + 1) << 16 |
                     (uint64_t)(d + 1));
}

bool kn_write_kernel(const kn_kernel *kernel, kn_words *words) {
    kn_access *operands[3];
    bool fits = KN_APPEND_WORDS(words, kernel->kind, kernel->product_dtype, kernel->parameter_count,
                                packed(kernel->instruction_count, kernel->access_count,
                                       kernel->store_count, kernel->buffer_count)) &&
                write_shape_structure(kernel, words);
    for (int i = operand_accesses((kn_kernel *)kernel, operands); i-- > 0;)
        fits = fits && write_access_structure(operands[i], words);
    for (int i = 0; i < kernel->access_count; i++)
        fits = fits && write_access_structure(&kernel->accesses[i], words);
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *at = &kernel->instructions[i];
        fits = fits && KN_APPEND_WORDS(
                           words, packed((int)at->op, (int)at->type, (int)at->level, at->buffer),
                           packed(at->operands[0], at->operands[1], at->operands[2], at->access),
                           packed((int)at->combine, (int)at->narrow_to, at->parameter, 0));
    }
    for (int i = 0; i < kernel->store_count; i++) {
        const kn_store *at = &kernel->stores[i];
        fits = fits &&
               KN_APPEND_WORDS(words, packed(at->value, (int)at->level, at->buffer, at->access));
    }
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_kernel_buffer *at = &kernel->buffers[i];
        fits =
            fits && KN_APPEND_WORDS(words, packed((int)at->dtype, at->is_read, at->is_written, 0));
    }
    word_writer writer = {words, fits};
    kn_visit_kernel_sizes((kn_kernel *)kernel, write_sizes, &writer);
    return writer.fits;
}
