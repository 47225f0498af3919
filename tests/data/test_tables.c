/* CSV as people save it, and JSON lines. */
#include "data_support.h"

#include "base/memory.h"
#include "data/number.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const a_and_b[] = {"a", "b"}, *const just_y[] = {"y"};
static const kn_csv_options by_name = {.table = {.features = {a_and_b, 2}, .targets = {just_y, 1}}};

static kn_dataset *csv(const char *text, const kn_csv_options *options) {
    return kn_dataset_csv(write_text("table", text), options);
}

static kn_dataset *json_lines(const char *text, const kn_table_options *options) {
    return kn_dataset_json_lines(write_text("table", text), options);
}

static void assert_is_the_clean_table(kn_dataset *dataset) {
    assert_field(dataset, "features", 1.5, -2, 1234.25, 4);
    assert_field(dataset, "target", 1, 0);
    kn_dataset_free(dataset);
}

static void every_dialect_reads_like_the_clean_file(void **state) {
    (void)state;
    const char *const dialects[] = {
        "a,b,y\n1.5,-2,1\n1234.25,4,0\n",
        "\xef\xbb\xbf\"a\",\"b\",\"y\"\r\n\"1.5\",\"-2\",\"1\"\r\n\"1,234.25\",\"4\",\"0\"",
        "a;b;y\r1,5;-2;1\r1.234,25;4;0\r",
        "a\tb\ty\n1,5\t\u22122\tTRUE\n1\u00a0234,25\t+4\tfalse\n",
        "sep=|\na|b|y\n15e-1|-2.|1\n1'234.25|.4E+1|0\n",
        "\n A , B , Y ,\n\n 1.5 , -2\u00a0, 1,\n   \n,,,\n1234.25, \"4\" , 0,\n,,,\n",
        "Sales; \"Q1\" 2024\n\"unclosed\" title\n\na,b,y\n1.5,-2,1\n1234.25,4,0\n",
        "Report, final;;\nTarget;y;\n;;\ninputs;;output\na;b;y\n1,5;-2;1\n1234,25;4;0\n",
        ",y,note,b,a\n0,1,\"x, \"\"y\"\";\nz\",-2,1.5\n1,0,5\" disk,4,1234.25\n",
        "a,b,y,n\n1.5,-2,1,first\n1234.25,4,0,total\n",
    };
    for (size_t i = 0; i < KN_COUNT_OF(dialects); i++) {
        assert_is_the_clean_table(csv(dialects[i], &by_name));
    }
    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        char wide[100] = {0};
        wide[big_endian] = '\xff';
        wide[1 - big_endian] = '\xfe';
        const size_t length = strlen(dialects[0]);
        for (size_t i = 0; i < length; i++) wide[2 + 2 * i + big_endian] = dialects[0][i];
        assert_is_the_clean_table(
            kn_dataset_csv(write_bytes("table", wide, 2 + 2 * length), &by_name));
    }
}

static void doubt_and_damage_name_the_line(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"", "is empty"},
        {"a,b,y\n", "no rows"},
        {"a,c,y\n1,2,3\n", "line 1: no column is named \"b\"; there are \"a\", \"c\", \"y\""},
        {"a,b,b,y\n1,2,3,4\n", "more than one column is named \"b\""},
        {"a,b,y\n1,2,3\n\n4,5\n", "line 4: the table has 3 columns"},
        {"a,b,y,\n1,5,2,3\n", "line 2: the table has 3 columns"},
        {"a,b,y,n\n1,2,3,\"x\ny\"\n4,5 kg,6,\n", "line 4, column \"b\": \"5 kg\" is not a number"},
        {"a,b,y\nkg,m,s\n1,2,3\n", "line 2, column \"a\": \"kg\""},
        {"a,b,y\n1,\"2\n3\",3\n", "\"2 3\" is not a number"},
        {"a,b,y\n1,,3\n", "line 2, column \"b\": the value is missing"},
        {"a,b,y\n1,inf,3\n", "\"inf\" is not a number"},
        {"a,b,y\n1,1e39,3\n", "too large"},
        {"a,b,y\n1,2,3\n\"4,5,6\n7,8,9\n", "line 3: a quote is never closed"},
        {"a,b,y\n\"1\"2,3,4\n", "line 2: text follows a closing quote"},
        {"a;b;y\n1.234;2;3\n", "\"1.234\" may hold a decimal mark or a thousands mark"},
        {"a,b,y\n\"1,234\",2,3\n", "\"1,234\" may hold"},
        {"a;b;y\n1,5;2;3\n1.5;2;3\n", "\"1.5\" does not fit the decimal mark ',' of line 2"},
        {"n,a,b,y\nx,1,2,3\nz,4,5,6\nTotal,5,7,9\n", "line 4: this row totals"},
        {"PK\3\4", "spreadsheet"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_refused(csv(cases[i][0], &by_name), KN_ERROR_FORMAT, cases[i][1]);
    }
    assert_refused(csv("1,2\n3,4\n", NULL), KN_ERROR_FORMAT, "line 1: \"1\" looks like data");
    assert_refused(csv("x\n1,5\n2,5\n", NULL), KN_ERROR_FORMAT, "the table has 1 columns");
}

static void options_settle_what_is_in_doubt(void **state) {
    (void)state;
    const struct {
        const char *text;
        kn_csv_options options;
        const char *names;
    } cases[] = {
        {"Title,,\nYear,2024\n,p,q\n0,1234,2\n", {.delimiter = 0}, "p q"},
        {"p;q\n1.234;2\n", {.decimal_mark = ','}, "p q"},
        {"p;q\n1.234;2,0\n", {.delimiter = 0}, "p q"},
        {"1234,2\n", {.no_header = true}, "1 2"},
        {"p,q\n2023,2024\n1234,2\n", {.first_line = 2}, "2023 2024"},
        {" p    q\n1234  2 \n", {.delimiter = ' '}, "p q"},
        {"p,y,q\n1234,text,2\n", {.table.ignore = {just_y, 1}}, "p q"},
        {"Gr\xf6\xdf"
         "e,\x80\n1234,2\n",
         {.delimiter = 0},
         "Größe €"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        kn_dataset *dataset = csv(cases[i].text, &cases[i].options);
        assert_field(dataset, "features", 1234, 2);
        assert_names(dataset, "features", cases[i].names);
        kn_dataset_free(dataset);
    }
    kn_dataset *dataset =
        csv("p,q\nNA,1.234\n3,\n", &(kn_csv_options){.table.allow_missing = true});
    assert_field(dataset, "features", NAN, 1.234, 3, NAN);
    kn_dataset_free(dataset);
}

static void labels_become_sorted_classes(void **state) {
    (void)state;
    kn_csv_options options = {.table.label = "kind"};
    kn_dataset *dataset = csv("x,kind\n1,b\n2,10\n3,9.0\n4,a\n5,-1\n6,9\n", &options);
    assert_field(dataset, "features", 1, 2, 3, 4, 5, 6);
    assert_field(dataset, "label", 4, 2, 1, 3, 0, 1);
    assert_names(dataset, "label", "-1 9 10 a b");
    kn_dataset_free(dataset);
    options.table.classes = (kn_names){a_and_b, 2};
    dataset = csv("x,kind\n1,b\n", &options);
    assert_field(dataset, "label", 1);
    kn_dataset_free(dataset);
    assert_refused(csv("x,kind\n1,c\n2,a\n", &options), KN_ERROR_FORMAT,
                   "line 2, column \"kind\": \"c\" is none of the classes \"a\", \"b\"");
    assert_refused(csv("x,kind\n1,\n", &options), KN_ERROR_FORMAT, "label is missing");
}

static void numbers_round_like_strtod(void **state) {
    (void)state;
    srand(1);
    for (int i = 0; i < 20000; i++) {
        char text[64];
        snprintf(text, sizeof text, "%.*g", 1 + i % 19,
                 ldexp(rand() - RAND_MAX / 2, i % 301 - 180));
        double value = NAN;
        assert_true(kn_parse_written_number(text, '.', &value));
        assert_close(value, strtod(text, NULL), 0);
    }
    const char *const others[] = {"",     "-",     ".",        "1e",    "e1",
                                  "1,23", "0,123", "1234,567", "1.2.3", "0x1"};
    for (size_t i = 0; i < KN_COUNT_OF(others); i++) {
        assert_false(kn_parse_written_number(others[i], '.', &(double){0}));
    }
}

static void json_lines_hold_numbers_arrays_and_labels(void **state) {
    (void)state;
    assert_is_the_clean_table(
        json_lines("\xef\xbb\xbf{\"a\": 1.5, \"b\": -2, \"y\": true, \"n\": {}}\r\n\n"
                   "{\"y\": 0, \"b\": 4, \"a\": 1234.25}",
                   &by_name.table));
    const kn_table_options options = {.label = "k", .allow_missing = true};
    kn_dataset *dataset = json_lines(
        "{\"v\": [[1], [null]], \"s\": 3, \"k\": \"x\"}\n{\"s\": 4, \"k\": 7}\n", &options);
    assert_field(dataset, "features", 1, NAN, 3, NAN, NAN, 4);
    assert_field(dataset, "label", 1, 0);
    assert_names(dataset, "features", "v[0] v[1] s");
    kn_dataset_free(dataset);

    const char *const cases[][2] = {
        {"\n", "no rows"},
        {"{\"v\": 1}\n{\"v\": ", "line 2: not one whole JSON object"},
        {"[1, 2]\n", "line 1: each line must be a JSON object"},
        {"{\"v\": 1, \"v\": 2}\n", "duplicate"},
        {"{\"v\": [1, 2]}\n{\"v\": [1]}\n", "line 2, column \"v\": has 1 values"},
        {"{\"v\": \"1\"}\n", "a string is not a number"},
        {"{\"v\": 1}\n{\"w\": 1}\n", "line 2, column \"v\": the value is missing"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_refused(json_lines(cases[i][0], NULL), KN_ERROR_FORMAT, cases[i][1]);
    }
}

static void the_locale_changes_nothing(void **state) {
    /* Most build machines have the locale's source but not the locale. */
    if (!setlocale(LC_ALL, "de_DE.UTF-8")) {
        setenv("LOCPATH", *state, 1);
        const int failed =
            system("localedef -i de_DE -f ISO-8859-1 ./comma"); // NOLINT(cert-env33-c)
        const bool usable = !failed && setlocale(LC_ALL, "comma");
        unsetenv("LOCPATH");
        if (!usable) {
            print_message("No German locale can be had here; install the package locales.\n");
            skip();
        }
    }
    assert_string_equal(localeconv()->decimal_point, ",");
    assert_is_the_clean_table(csv("a,b,y\n1.5,-2,1\n1234.250000000000000,4,0\n", &by_name));
    assert_is_the_clean_table(json_lines(
        "{\"a\": 1.5, \"b\": -2, \"y\": 1}\n{\"a\": 1234.25, \"b\": 4, \"y\": 0}", &by_name.table));
    setlocale(LC_ALL, "C");
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    const kn_csv_options options = {.table.label = "k"};
    write_text("csv", "x,k\n1,\"a\"\n2,\xe4\n");
    write_text("json", "{\"x\": [1, 2], \"k\": \"a\"}\n");
    for (int json = 0; json < 2; json++) {
        kn_dataset *dataset = NULL;
        for (int64_t successes = 0; !dataset; successes++) {
            kn_fail_allocation_after(successes);
            dataset = json ? kn_dataset_json_lines("json", &options.table)
                           : kn_dataset_csv("csv", &options);
            kn_fail_allocation_after(-1);
            if (!dataset) assert_refused(dataset, KN_ERROR_MEMORY, "out of host memory");
        }
        assert_field(dataset, "features", 1, 2);
        kn_dataset_free(dataset);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_dialect_reads_like_the_clean_file),
        SCRATCH_TEST(doubt_and_damage_name_the_line),
        SCRATCH_TEST(options_settle_what_is_in_doubt),
        SCRATCH_TEST(labels_become_sorted_classes),
        cmocka_unit_test(numbers_round_like_strtod),
        SCRATCH_TEST(json_lines_hold_numbers_arrays_and_labels),
        SCRATCH_TEST(any_allocation_may_fail),
        SCRATCH_TEST(the_locale_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
