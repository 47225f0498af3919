/* The last section of docs/topics/onnx.md lists the operators that the code has. With --write, this
 * program rewrites that section. */
#include "base/text.h"
#include "io/atomic_file.h"
#include "io/region.h"
#include "onnx/run/run.h"
#include "support/check.h"

#include <stdlib.h>

#define MANUAL KILN_TEST_DATA "/../docs/topics/onnx.md"
#define HEADING "\n## Operators\n"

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
                   HEADING "\nWhat a model may use, up to opset %d. The limits are what is not "
                           "supported, or is done otherwise.\n\n"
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

static void read_manual(kn_text *text) {
    kn_region *file = kn_region_open(MANUAL);
    assert_non_null(file);
    unsigned char *bytes = kn_extent_copy((kn_extent){file, 0, file->size});
    assert_non_null(bytes);
    kn_text_append(text, "%.*s", (int)file->size, (const char *)bytes);
    kn_free(bytes);
    kn_region_release(file);
}

static void the_table_is_current(void **state) {
    kn_text found = {0}, wanted = {0};
    read_manual(&found);
    const char *page = kn_text_string(&found), *section = strstr(page, HEADING);
    assert_non_null(section);
    kn_text_append(&wanted, "%.*s", (int)(section - page), page);
    write_table(&wanted);
    if (*state)
        assert_ok(kn_write_file_atomically(MANUAL, wanted.data, wanted.length));
    else if (strcmp(page, kn_text_string(&wanted)) != 0)
        fail_msg("docs/topics/onnx.md is out of date: run test_onnx_manual --write");
    kn_text_free(&found);
    kn_text_free(&wanted);
}

int main(int count, char **arguments) {
    const bool writes = count > 1 && strcmp(arguments[1], "--write") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_table_is_current, writes ? arguments[1] : NULL)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
