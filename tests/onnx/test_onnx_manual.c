/* The manual's table of operators is the code's. With --write, this program rewrites it. */
#include "base/text.h"
#include "io/atomic_file.h"
#include "io/region.h"
#include "onnx/run/run.h"
#include "support/check.h"

#include <stdlib.h>

#define MANUAL KILN_TEST_DATA "/../docs/topics/onnx-operators.md"

static int by_name_and_opset(const void *a, const void *b) {
    const kn_onnx_operator *first = a, *second = b;
    const int order = strcmp(first->name, second->name);
    return order ? order : first->since - second->since;
}

static void write_table(kn_text *text) {
    KN_VECTOR(kn_onnx_operator) rows = {0};
    for (const kn_onnx_operator *const *family = kn_onnx_families; *family; family++) {
        for (const kn_onnx_operator *row = *family; row->name; row++)
            assert_true(KN_PUSH(rows, *row));
    }
    if (rows.count) qsort(rows.items, rows.count, sizeof *rows.items, by_name_and_opset);
    kn_text_append(text,
                   "# ONNX operators\n\n"
                   "What [an ONNX model](onnx.md) may use, up to opset %d. `build/test_onnx_manual "
                   "--write` writes\n"
                   "this page from the tables in `src/onnx`.\n\n"
                   "| Operator | Opsets | Limits |\n|---|---|---|\n",
                   KN_ONNX_LAST_OPSET);
    for (size_t i = 0; i < rows.count; i++) {
        const kn_onnx_operator *row = &rows.items[i];
        /* No other row hides this one. */
        assert_true(kn_onnx_find_operator(row->name, row->since)->run == row->run);
        kn_text_append(text, row->until ? "| %s | %d to %d" : "| %s | from %d", row->name,
                       row->since, row->until);
        kn_text_append(text, " | %s%s|\n", row->limits ? row->limits : "", row->limits ? " " : "");
    }
    kn_free(rows.items);
}

static void the_table_is_current(void **state) {
    kn_text table = {0};
    write_table(&table);
    if (*state) assert_ok(kn_write_file_atomically(MANUAL, table.data, table.length));
    kn_region *file = kn_region_open(MANUAL);
    unsigned char *manual = file ? kn_extent_copy((kn_extent){file, 0, file->size}) : NULL;
    if (!manual || file->size != table.length ||
        memcmp(manual, kn_text_string(&table), table.length) != 0)
        fail_msg("docs/topics/onnx-operators.md is out of date: run test_onnx_manual --write");
    kn_free(manual);
    kn_region_release(file);
    kn_text_free(&table);
}

int main(int count, char **arguments) {
    const bool writes = count > 1 && strcmp(arguments[1], "--write") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_table_is_current, writes ? arguments[1] : NULL)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
