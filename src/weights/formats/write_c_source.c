/* A weight set as C source. Values are written as their bits, so they are exact on any machine. */
#include "base/error.h"
#include "base/text.h"
#include "weights/cursor.h"
#include "weights/formats/writer.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define BYTES_A_LINE 32

static kn_status flush(kn_atomic_file *file, kn_text *text) {
    const kn_status status =
        text->failed ? KN_ERROR_MEMORY : kn_atomic_write(file, text->data, text->length);
    kn_text_free(text);
    return status;
}

static void put_line(kn_text *text, const unsigned char *bytes, size_t size, size_t width) {
    char line[BYTES_A_LINE * sizeof "0x00,"], *at = line;
    for (size_t start = 0; start < size; start += width) {
        *at++ = '0';
        *at++ = 'x';
        for (size_t digit = 2 * width; digit-- > 0;)
            *at++ = "0123456789abcdef"[bytes[start + digit / 2] >> (4 * (digit % 2)) & 15];
        *at++ = ',';
    }
    kn_text_append(text, "%.*s\n", (int)(at - line), line);
}

static kn_status write_array(kn_atomic_file *file, const kn_weights *weights, size_t index,
                             const char *symbol) {
    const size_t width = kn_dtype_size(kn_weights_info(weights, index).dtype);
    kn_cursor cursor;
    kn_status status = kn_cursor_open(&cursor, weights, index);
    while (status == KN_OK && cursor.done < cursor.size) {
        const unsigned char *piece;
        size_t size;
        status = kn_cursor_next(&cursor, &piece, &size);
        if (status != KN_OK) break;
        kn_text text = {0};
        if (cursor.done == size) {
            kn_text_append(&text, "alignas(64) static const uint%zu_t %s_%zu[] = {\n", 8 * width,
                           symbol, index);
        }
        for (size_t i = 0; i < size; i += BYTES_A_LINE)
            put_line(&text, piece + i, KN_MIN(BYTES_A_LINE, size - i), width);
        if (cursor.done == cursor.size) kn_text_append(&text, "};\n\n");
        status = flush(file, &text);
    }
    kn_cursor_close(&cursor);
    return status;
}

static void put_row(kn_text *text, kn_weight_info info, size_t index, const char *symbol) {
    kn_text_append(text, "    {\"");
    for (const char *c = info.name; *c; c++) {
        if (strchr(LETTERS "0123456789.-/: ", *c)) {
            kn_text_append(text, "%c", *c);
        } else {
            kn_text_append(text, "\\%03o", (unsigned)(unsigned char)*c);
        }
    }
    kn_text_append(text, "\", KN_");
    for (const char *c = kn_dtype_name(info.dtype); *c; c++)
        kn_text_append(text, "%c", toupper((unsigned char)*c));
    kn_text_append(text, ", {%d, {%" PRId64, info.shape.rank,
                   info.shape.rank ? info.shape.dims[0] : 0);
    for (int axis = 1; axis < info.shape.rank; axis++)
        kn_text_append(text, ", %" PRId64, info.shape.dims[axis]);
    if (kn_shape_count(info.shape)) {
        kn_text_append(text, "}}, %s_%zu},\n", symbol, index);
    } else {
        kn_text_append(text, "}}, NULL},\n");
    }
}

kn_status kn_write_c_source(kn_atomic_file *file, const kn_weights *weights,
                            const kn_save_options *options) {
    const char *symbol = options->symbol ? options->symbol : "embedded_weights";
    const size_t count = kn_weights_count(weights);
    if (!strspn(symbol, LETTERS) || symbol[strspn(symbol, LETTERS "0123456789")])
        return kn_fail(KN_ERROR_ARGUMENT, "\"%s\" is no name in C", KN_PRINTABLE(symbol));
    if (!count)
        return kn_fail(KN_ERROR_ARGUMENT, "cannot write %s: there is no tensor", file->path);
    kn_text text = {0};
    kn_text_append(&text,
                   "/* Weights for kn_module_load_embedded, written by Kiln. */\n"
                   "#include <kiln/embedded.h>\n#include <stdalign.h>\n\n"
                   "KN_BEGIN_DECLS\nextern const kn_embedded_weights %s;\nKN_END_DECLS\n\n",
                   symbol);
    KN_TRY(flush(file, &text));
    for (size_t i = 0; i < count; i++) KN_TRY(write_array(file, weights, i, symbol));
    kn_text_append(&text, "static const kn_embedded_tensor %s_tensors[] = {\n", symbol);
    for (size_t i = 0; i < count; i++) put_row(&text, kn_weights_info(weights, i), i, symbol);
    kn_text_append(&text, "};\n\nconst kn_embedded_weights %s = {%s_tensors, %zu};\n", symbol,
                   symbol, count);
    return flush(file, &text);
}
