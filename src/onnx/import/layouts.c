/* Lays a quantized weight out as the kernels read it, in place and as it is loaded, so that the
 * model holds one copy: bytes with the summed axis dense, or the words of a kn_quantized. */
#include "onnx/import/import.h"
#include "onnx/import/matcher.h"
#include "tensor/variable_use.h"

#define WORD_BITS 32
#define NIBBLES 8 /* in a word */
#define TILE 64

typedef struct chooser {
    const kn_onnx_stored **stored; /* by slot; also for the result of a weight's DequantizeLinear */
    int *reshaped;                 /* by slot: the input of the Reshape that gives it */
    kn_onnx_layout *words;
    int *other_uses;     /* than as those words */
    bool *is_multiplied; /* with its rows as the summed axis */
} chooser;

static bool is_whole_groups(int64_t block) {
    return block > 0 && block <= INT32_MAX && block % KN_QUANTIZED_GROUP == 0;
}

static bool is_multiplied_by_rows(const kn_onnx_node *node, int input) {
    static const struct {
        const char *name;
        unsigned inputs;
    } products[] = {{"MatMul", KN_INPUT(1)},
                    {"Gemm", KN_INPUT(1)},
                    {"MatMulInteger", KN_INPUT(1)},
                    {"QLinearMatMul", KN_INPUT(3)},
                    {KN_MICROSOFT "QGemm", KN_INPUT(3)},
                    {KN_MICROSOFT "QAttention", KN_INPUT(1)},
                    {KN_MICROSOFT "MatMulIntegerToFloat", KN_INPUT(1)},
                    {KN_MICROSOFT "DynamicQuantizeMatMul", KN_INPUT(1)},
                    {KN_MICROSOFT "DynamicQuantizeLSTM", KN_INPUT(1) | KN_INPUT(2)}};
    for (size_t i = 0; i < KN_COUNT_OF(products) && input < 32; i++) {
        if ((products[i].inputs & KN_INPUT(input)) && kn_onnx_is(node, products[i].name, 0))
            return !kn_onnx_stated_int(node, "transB", 0);
    }
    return false;
}

/* As MatMulNBits has its weight: [rows, blocks, bytes]. */
static bool is_blocks_of_bytes(const kn_onnx_stored *stored) {
    const kn_onnx_element element = kn_onnx_element_of(stored->element);
    return element.dtype == KN_U8 && element.bits == 8 && stored->shape.rank == 3;
}

static bool looks_up_rows(const kn_onnx_node *node) {
    return kn_onnx_is(node, KN_MICROSOFT "GatherBlockQuantized", 3) &&
           !kn_onnx_stated_int(node, "gather_axis", 0) &&
           kn_onnx_stated_int(node, "quantize_axis", 1) == 1;
}

/* A language model with tied embeddings looks them up in a Reshape of its last MatMulNBits's
 * weight. The scales leave only one shape that it can have, so the lookup may read the weight
 * itself. */
static kn_status share_table(void *user, kn_onnx_node *node) {
    const chooser *work = user;
    if (kn_onnx_is(node, "Reshape", 2) && node->outputs[0])
        work->reshaped[node->outputs[0]] = node->inputs[0];
    if (!looks_up_rows(node)) return KN_OK;
    const kn_onnx_stored *table = work->stored[work->reshaped[node->inputs[0]]],
                         *scales = work->stored[node->inputs[2]];
    if (table && scales && is_blocks_of_bytes(table) &&
        kn_shape_equal(scales->shape, kn_shape_of(table->shape.dims, 2)))
        node->inputs[0] = table->slot;
    return KN_OK;
}

/* The bits of a field if this use can read the weight as words with its first axis as rows. */
static int word_bits_for(const kn_onnx_node *node, int input, const kn_onnx_stored *stored) {
    const kn_onnx_element element = kn_onnx_element_of(stored->element);
    const int64_t *dims = stored->shape.dims;
    const bool is_product = input == 1 && kn_onnx_is(node, KN_MICROSOFT "MatMulNBits", 0);
    if (!is_product && (input || !looks_up_rows(node))) return 0;
    const int64_t bits = kn_onnx_stated_int(node, "bits", 4),
                  block = kn_onnx_stated_int(node, "block_size", is_product ? 0 : 128);
    if (!is_whole_groups(block)) return 0;
    if (is_blocks_of_bytes(stored))
        return (bits == 4 || bits == 8) && dims[2] == block * bits / 8 ? (int)bits : 0;
    return !is_product && element.bits == 4 && stored->shape.rank == 2 && dims[1] % block == 0 ? 4
                                                                                               : 0;
}

/* Whether this use is a DequantizeLinear of an int4 matrix whose columns are made of blocks. */
static bool has_blocks_in_columns(const kn_onnx_node *node, int input,
                                  const kn_onnx_stored *stored) {
    if (input || !kn_onnx_is(node, "DequantizeLinear", 0)) return false;
    const int64_t block = kn_onnx_stated_int(node, "block_size", 0),
                  axis = kn_onnx_stated_int(node, "axis", 1);
    return kn_onnx_element_of(stored->element).bits == 4 && stored->shape.rank == 2 &&
           (axis == 0 || axis == -2) && is_whole_groups(block) &&
           stored->shape.dims[0] % block == 0;
}

static void note_words(const chooser *work, const kn_onnx_node *node, int input,
                       const kn_onnx_stored *stored) {
    kn_onnx_layout *words = &work->words[stored->slot];
    const bool is_by_columns = has_blocks_in_columns(node, input, stored);
    const int bits = is_by_columns ? 4 : word_bits_for(node, input, stored);
    if (!bits || (words->word_bits &&
                  (words->word_bits != bits || words->has_dense_columns != is_by_columns)))
        return;
    work->other_uses[stored->slot]--;
    *words = (kn_onnx_layout){is_by_columns, bits};
}

static kn_status note_uses(void *user, kn_onnx_node *node) {
    const chooser *work = user;
    for (int i = 0; i < node->input_count; i++) {
        const kn_onnx_stored *stored = work->stored[node->inputs[i]];
        if (!stored) continue;
        work->is_multiplied[stored->slot] |= is_multiplied_by_rows(node, i);
        if (node->inputs[i] == stored->slot) note_words(work, node, i, stored);
    }
    if (kn_onnx_is(node, "DequantizeLinear", 1) && node->output_count && node->outputs[0])
        work->stored[node->outputs[0]] = work->stored[node->inputs[0]];
    return KN_OK;
}

static kn_onnx_layout layout_for(const chooser *work, const kn_onnx_stored *stored) {
    if (!work->other_uses[stored->slot]) return work->words[stored->slot];
    const bool is_matrix_of_bytes =
        kn_onnx_element_of(stored->element).bits == 8 && stored->shape.rank >= 2;
    return (kn_onnx_layout){.has_dense_columns =
                                is_matrix_of_bytes && work->is_multiplied[stored->slot]};
}

static kn_status choose(kn_onnx_import *import, chooser *work) {
    kn_onnx_model *model = import->model;
    kn_onnx_stored *first = import->stored.items, *end = first + import->stored.count;
    for (const kn_onnx_stored *stored = first; stored < end; stored++) {
        if (kn_shape_count(stored->shape) > KN_ONNX_HOST_COUNT) work->stored[stored->slot] = stored;
    }
    KN_TRY(kn_onnx_each_node(&model->graph, share_table, work));
    KN_TRY(kn_onnx_prune(model));
    work->other_uses = kn_onnx_count_uses(model);
    if (!work->other_uses) return KN_ERROR_MEMORY;
    KN_TRY(kn_onnx_each_node(&model->graph, note_uses, work));
    for (kn_onnx_stored *stored = first; stored < end; stored++)
        stored->layout = layout_for(work, stored);
    return KN_OK;
}

kn_status kn_onnx_choose_layouts(kn_onnx_import *import) {
    const size_t slots = import->model->slots.count;
    chooser work = {.stored = (const kn_onnx_stored **)kn_alloc(slots, sizeof(void *)),
                    .reshaped = kn_alloc(slots, sizeof *work.reshaped),
                    .words = kn_alloc(slots, sizeof *work.words),
                    .is_multiplied = kn_alloc(slots, sizeof *work.is_multiplied)};
    const kn_status status = work.stored && work.reshaped && work.words && work.is_multiplied
                                 ? choose(import, &work)
                                 : KN_ERROR_MEMORY;
    kn_free((void *)work.stored);
    kn_free(work.reshaped);
    kn_free(work.words);
    kn_free(work.is_multiplied);
    kn_free(work.other_uses);
    return status;
}

void kn_onnx_describe_words(const kn_onnx_stored *stored, kn_onnx_value *value) {
    const int bits = stored->layout.word_bits;
    const size_t count = stored->bytes / (WORD_BITS / 8);
    const int64_t rows = stored->shape.dims[stored->layout.has_dense_columns];
    *value = (kn_onnx_value){.kind = KN_ONNX_TENSOR,
                             .dtype = KN_I32,
                             .packed_bits = value->packed_bits,
                             .word_bits = (uint8_t)bits,
                             .word_offset = (uint8_t)(value->dtype == KN_U8 ? 1 << (bits - 1) : 0),
                             .shape = KN_SHAPE(rows, (int64_t)count / rows),
                             .count = count};
}

static kn_status transpose_nibbles(const kn_onnx_stored *stored, uint32_t *words) {
    const size_t rows = (size_t)stored->shape.dims[0], columns = (size_t)stored->shape.dims[1];
    uint8_t *copy = kn_alloc_aligned(stored->bytes);
    if (!copy) return KN_ERROR_MEMORY;
    memcpy(copy, words, stored->bytes);
    for (size_t top = 0; top < rows; top += NIBBLES) {
        for (size_t column = 0; column < columns; column++) {
            uint32_t word = 0;
            for (size_t i = 0, at = top * columns + column; i < NIBBLES; i++, at += columns)
                word |= (uint32_t)(copy[at / 2] >> (at % 2 * 4) & 15) << (4 * i);
            words[(column * rows + top) / NIBBLES] = word;
        }
    }
    kn_free_aligned(copy);
    return KN_OK;
}

kn_status kn_onnx_make_words(const kn_onnx_stored *stored, const kn_onnx_value *value,
                             uint32_t *words) {
    if (stored->layout.has_dense_columns) KN_TRY(transpose_nibbles(stored, words));
    /* Flipping a field's top bit subtracts half of its range. */
    const uint32_t top_bits = value->word_bits == 4 ? 0x88888888U : 0x80808080U;
    for (size_t i = 0; value->word_offset && i < value->count; i++) words[i] ^= top_bits;
    return KN_OK;
}

static kn_tensor words_from_widened(kn_tensor saved) {
    const kn_shape shape = kn_tensor_shape(saved);
    const kn_dtype dtype = kn_tensor_dtype(saved);
    if (shape.rank != 2 || shape.dims[0] % NIBBLES || (dtype != KN_I8 && dtype != KN_U8))
        return KN_ABSENT;
    const kn_tensor elements = kn_cast(kn_flatten(kn_transpose(saved, 0, 1), 0, 1), KN_I32);
    const kn_tensor fields =
        kn_bitwise_and_scalar(kn_sub_scalar(elements, dtype == KN_U8 ? 8 : 0), 15);
    kn_tensor words = kn_slice(fields, 0, 0, INT64_MAX, NIBBLES);
    for (int64_t i = 1; i < NIBBLES; i++)
        words = kn_bitwise_or(
            words, kn_shift_left_scalar(kn_slice(fields, 0, i, INT64_MAX, NIBBLES), 4 * i));
    return kn_reshape(words, KN_SHAPE(shape.dims[1], shape.dims[0] / NIBBLES));
}

/* Kiln 0.1 held, and so saved, such a weight in its file's shape with a byte for each element. */
void kn_onnx_accept_widened(kn_tensor words) {
    kn_cell *cell = kn_cell_of(words);
    if (cell) cell->upgrade = words_from_widened;
    kn_cell_release(cell);
}

static void transpose(const uint8_t *from, size_t rows, size_t columns, uint8_t *to) {
    for (size_t top = 0; top < rows; top += TILE) {
        const size_t bottom = KN_MIN(top + TILE, rows);
        for (size_t column = 0; column < columns; column++) {
            for (size_t row = top; row < bottom; row++)
                to[column * rows + row] = from[row * columns + column];
        }
    }
}

kn_status kn_onnx_make_columns_dense(const kn_onnx_value *value, kn_buffer *buffer) {
    const int last = value->shape.rank - 1;
    const size_t rows = (size_t)value->shape.dims[last - 1],
                 columns = (size_t)value->shape.dims[last], size = rows * columns;
    uint8_t *copy = kn_alloc_aligned(size);
    if (!copy) return KN_ERROR_MEMORY;
    for (size_t done = 0; done < value->count; done += size) {
        uint8_t *matrix = (uint8_t *)buffer->memory + done;
        transpose(memcpy(copy, matrix, size), rows, columns, matrix);
    }
    kn_free_aligned(copy);
    const kn_layout exchange = (kn_layout)(last ^ (last - 1));
    buffer->layout = (exchange | exchange << 4) << (4 * (last - 1));
    return KN_OK;
}
