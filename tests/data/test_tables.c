/* CSV as people save it, and JSON lines. */
#include "data_support.h"

#include "base/memory.h"
#include "base/text.h"
#include "data/table/number.h"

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
        {"n,a,b,y\nx,1,2,3\nz,4,5,6\n\u5408\u8a08,5,7,9\n", "line 4: this row totals"},
        {"a,b,y\n1,1,2\n5,1,3\n2,1,4\n8,3,9\n", "line 5: this row totals"},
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
         {.table.encoding = "CP1252"},
         "Größe €"},
        {"p q\n1234 2\n", {.delimiter = 0}, "p q"},
        {"p,q\n1234,2\nmean,2\n", {.last_line = 2}, "p q"},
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

static void labels_go_by_value(void **state) {
    (void)state;
    const struct {
        const char *text, *names;
        double labels[3];
    } cases[] = {
        {"k\n1.0e+01\n2.0e+00\n10\n", "2 10", {1, 0, 1}},
        {"k\n10.5\n2.50\n2.5\n", "2.5 10.5", {1, 0, 0}},
        {"x;k\n1;10,5\n1;2,0\n1;2\n", "2 10.5", {1, 0, 0}},
        {"k\n007\n-0.0\n7.0\n", "0 007", {1, 0, 1}},
        {"k\n9007199254740993\n9007199254740992\n1\n",
         "1 9007199254740992 9007199254740993",
         {2, 1, 0}},
        {"k\nTrue\nfalse\nTRUE\n", "false True", {1, 0, 1}},
        {"k\nYes\nNo\nUnknown\n", "No Unknown Yes", {2, 0, 1}},
        {"k\ncafe\u0301\nbar\ncaf\u00e9\n", "bar caf\u00e9", {1, 0, 1}},
        {"k\na\nA\na\n", "A a", {1, 0, 1}},
    };
    kn_csv_options options = {.table.label = "k"};
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        kn_dataset *dataset = csv(cases[i].text, &options);
        check_field(dataset, "label", cases[i].labels, 3, 0, __FILE__, __LINE__);
        assert_names(dataset, "label", cases[i].names);
        kn_dataset_free(dataset);
    }
    const char *const doubts[][2] = {
        {"k\ncat\nNA\n", "line 3, column \"k\": \"NA\" says that the label is missing"},
        {"k\n1\nNaN\n", "label is missing"},
        {"k\nnull\n1\n", "label is missing"},
        {"k\ncat\nCat\n",
         "line 3, column \"k\": \"Cat\" may be another spelling of \"cat\" in line 2"},
        {"k\n>50K\n>50K.\n", "another spelling"},
        {"k\n\uff43at\ncat\n", "another spelling"},
    };
    options.table.allow_missing = true;
    for (size_t i = 0; i < KN_COUNT_OF(doubts); i++)
        assert_refused(csv(doubts[i][0], &options), KN_ERROR_FORMAT, doubts[i][1]);
    assert_refused(json_lines("{\"k\": NaN}\n", &options.table), KN_ERROR_FORMAT,
                   "label is missing");

    options.table.classes = (kn_names){(const char *[]){"NA", "1.0e+01", "cat", "Cat", "true"}, 5};
    kn_dataset *dataset = csv("k\nCat\nNA\n10\ncat\nTRUE\n", &options);
    assert_field(dataset, "label", 3, 0, 1, 2, 4);
    kn_dataset_free(dataset);
}

static void no_row_of_data_is_lost(void **state) {
    (void)state;
    kn_csv_options third = {.table.targets = {(const char *[]){"3"}, 1}};
    const char *const headless[] = {"5,6,7\n8,9,10\n1,2,3\n4,5,6\n", "1,2,3\n4,5,6\n"};
    for (size_t i = 0; i < KN_COUNT_OF(headless); i++)
        assert_refused(csv(headless[i], &third), KN_ERROR_FORMAT, "no_header");
    assert_refused(csv("1,2,a\n3,4,b\n5,6,a\n", &(kn_csv_options){.table.label = "b"}),
                   KN_ERROR_FORMAT, "no_header");
    third.no_header = true;
    kn_dataset *dataset = csv(headless[0], &third);
    assert_field(dataset, "target", 7, 10, 3, 6);
    kn_dataset_free(dataset);

    const kn_csv_options gaps = {.table.allow_missing = true};
    dataset = csv("a,b\n1,2\n,\n\n3,4\n,\n", &gaps);
    assert_field(dataset, "features", 1, 2, NAN, NAN, 3, 4, NAN, NAN);
    kn_dataset_free(dataset);
    dataset = csv("a\n1\n\"\"\n\n3\n", &gaps);
    assert_field(dataset, "features", 1, NAN, 3);
    double mean = 0, deviation = 0;
    assert_ok(kn_dataset_moments(dataset, "features", &mean, &deviation, 1));
    assert_true(mean == 2 && deviation == 1);
    kn_dataset_free(dataset);
    dataset = csv("x,y,k\n1,2,a\n2,4,b\n3,6,c\n", &(kn_csv_options){.table.label = "k"});
    assert_field(dataset, "label", 0, 1, 2);
    kn_dataset_free(dataset);
    dataset = csv(",colour\nr,red\ns,blue\n", NULL);
    assert_field(dataset, "features", 0, 1, 1, 0);
    kn_dataset_free(dataset);
}

static void spaces_are_not_taken_for_thousands_marks(void **state) {
    (void)state;
    kn_dataset *dataset = csv("x y\n1 100\n2.5  200 \n", NULL);
    assert_field(dataset, "features", 1, 100, 2.5, 200);
    kn_dataset_free(dataset);
    assert_refused(csv("x y\n1 100\n", NULL), KN_ERROR_FORMAT, "one number or several");
    dataset = csv("1 100\n2 50\n", &(kn_csv_options){.no_header = true});
    assert_field(dataset, "features", 1, 100, 2, 50);
    kn_dataset_free(dataset);
    assert_refused(csv("1 100\n2 200\n", &(kn_csv_options){.no_header = true}), KN_ERROR_FORMAT,
                   "line 1, column \"1\": \"1 100\" may be one number or several");
    dataset = csv("body mass\n1 100\n", &(kn_csv_options){.delimiter = ','});
    assert_field(dataset, "features", 1100);
    kn_dataset_free(dataset);
    dataset = csv("body mass\n1\n2\n", NULL);
    assert_names(dataset, "features", "body mass");
    kn_dataset_free(dataset);
}

static void text_features_become_categories(void **state) {
    (void)state;
    kn_dataset *tables[] = {csv("city,x,member\nRome,1,yes\nOslo,2,No\nRome,3,no\n", NULL),
                            json_lines("{\"city\": \"Rome\", \"x\": 1, \"member\": \"yes\"}\n"
                                       "{\"x\": 2, \"member\": false, \"city\": \"Oslo\"}\n"
                                       "{\"city\": \"Rome\", \"x\": 3, \"member\": 0}\n",
                                       NULL)};
    for (size_t i = 0; i < KN_COUNT_OF(tables); i++) {
        assert_field(tables[i], "features", 0, 1, 1, 1, 1, 0, 2, 0, 0, 1, 3, 0);
        assert_names(tables[i], "features", "city=Oslo city=Rome x member");
    }
    const kn_field *trained = kn_dataset_field(tables[0], 0);
    kn_csv_options alike = {.table.features = {trained->names, trained->name_count}};
    kn_dataset *dataset = csv("member,id,x,city\nyes,7,5,Rome\n", &alike);
    assert_field(dataset, "features", 0, 1, 5, 1);
    kn_dataset_free(dataset);
    const char *other = "member,x,city\nyes,5,Oslo\nno,6,Bern\nno,7,\n";
    alike.table.allow_missing = true;
    dataset = csv(other, &alike);
    assert_field(dataset, "features", 1, 0, 5, 1, 0, 0, 6, 0, 0, 0, 7, 0);
    kn_dataset_free(dataset);
    alike.table.allow_missing = false;
    assert_refused(csv(other, &alike), KN_ERROR_FORMAT,
                   "line 4, column \"city\": the value is missing");
    assert_refused(csv("member,x,city\nno,6,Bern\n", &alike), KN_ERROR_FORMAT,
                   "line 2, column \"city\": \"Bern\" is none of the categories");
    kn_dataset_free(tables[0]);
    kn_dataset_free(tables[1]);

    dataset = csv("a,b\n10,18-25\n9,65+\n", &(kn_csv_options){.table.categories = {a_and_b, 2}});
    assert_field(dataset, "features", 0, 1, 1, 0, 1, 0, 0, 1);
    assert_names(dataset, "features", "a=9 a=10 b=18-25 b=65+");
    kn_dataset_free(dataset);
    dataset = csv("a,b\nType 2,A11\nType 1,A11\n", NULL);
    assert_names(dataset, "features", "a=Type 1 a=Type 2 b=A11");
    kn_dataset_free(dataset);
}

static void badly_written_numbers_are_no_categories(void **state) {
    (void)state;
    const char *const cells[] = {"5 kg",       "$5",         "\u20ac 5", "12%",  "(5)",
                                 "2024-01-05", "Jan 5 2024", "USD 1.50", "-inf", "\uff15"};
    kn_text text = {0};
    for (size_t i = 0; i < KN_COUNT_OF(cells); i++) {
        kn_text_append(&text, "a,b,y\n%s,1,2\n%s,3,4\n", cells[i], cells[i]);
        assert_refused(csv(text.data, &by_name), KN_ERROR_FORMAT, "is not a number");
        kn_text_free(&text);
    }
    assert_refused(csv("a,b,y\n1,2,high\n", &by_name), KN_ERROR_FORMAT, "as a target must be");
    assert_refused(csv("a,b,y\nred,2,3\nRed,2,3\n", &by_name), KN_ERROR_FORMAT, "another spelling");
    kn_text_append(&text, "a,b,y\n");
    for (int i = 0; i < 40; i++) kn_text_append(&text, "user%d,1,2\n", i);
    assert_refused(csv(text.data, &by_name), KN_ERROR_FORMAT, "40 different texts in 40 rows");
    kn_text_free(&text);
}

static void numbers_that_f32_would_merge_are_refused(void **state) {
    (void)state;
    const char *times = "t\n1700000000\n1700000001\n1700000060\n";
    assert_refused(csv(times, NULL), KN_ERROR_FORMAT,
                   "line 3, column \"t\": f32 cannot tell 1700000001 from 1700000000 in line 2");
    assert_refused(csv("t\n0\n1700000000\n1700000001\n", NULL), KN_ERROR_FORMAT, "f32 cannot");
    assert_refused(csv("t\n47.3768861\n47.3768862\n", NULL), KN_ERROR_FORMAT, "f32 cannot");
    assert_refused(csv("t\n1e-60\n1e-50\n", NULL), KN_ERROR_FORMAT, "f32 cannot");
    assert_refused(json_lines("{\"t\": [1, 1700000000]}\n{\"t\": [2, 1700000001]}\n", NULL),
                   KN_ERROR_FORMAT, "f32 cannot");
    kn_dataset *dataset =
        kn_dataset_normalize(csv(times, &(kn_csv_options){.table.dtype = KN_F64}), "features",
                             &(kn_dataset_normalize_options){.mean = 1.7e9});
    assert_field(dataset, "features", 0, 1, 60);
    kn_dataset_free(dataset);
    dataset = csv(times, &(kn_csv_options){.table.dtype = KN_F32});
    assert_field(dataset, "features", 1.7e9, 1.7e9, 1.7e9);
    kn_dataset_free(dataset);
    dataset = csv("a,b,c\n0.3,0.1,3e9\n0.30000000000000004,0.100000001,5e9\n0.3,0.9,4e9\n", NULL);
    assert_field(dataset, "features", 0.3, 0.1, 3e9, 0.3, 0.1, 5e9, 0.3, 0.9, 4e9);
    kn_dataset_free(dataset);
}

static void encodings_are_never_guessed(void **state) {
    (void)state;
    const char *shift_jis = "x,k\n1,\x94\x4c\n2,\x8c\xa2\n";
    kn_csv_options options = {.table.label = "k"};
    assert_refused(csv(shift_jis, &options), KN_ERROR_FORMAT,
                   "line 2: is not UTF-8; set the option encoding");
    assert_refused(csv("\xe4,k\n1,a\n", &options), KN_ERROR_FORMAT, "line 1: is not UTF-8");
    assert_refused(csv("x,k\n1,\xed\xa0\x80\n", &options), KN_ERROR_FORMAT, "is not UTF-8");
    const char *json = "\n{\"k\": \"\x94\x4c\"}\n{\"k\": \"\x8c\xa2\"}\n";
    assert_refused(json_lines(json, &options.table), KN_ERROR_FORMAT, "line 2: is not UTF-8");
    options.table.encoding = "CP932";
    kn_dataset *tables[] = {csv(shift_jis, &options), json_lines(json, &options.table),
                            csv("\xef\xbb\xbfk\n\u732b\n\u72ac\n", &options)};
    for (size_t i = 0; i < KN_COUNT_OF(tables); i++) {
        assert_field(tables[i], "label", 1, 0);
        assert_names(tables[i], "label", "\u72ac \u732b");
        kn_dataset_free(tables[i]);
    }
    assert_refused(csv("k\na\n\x94\n", &options), KN_ERROR_FORMAT, "line 3: is not valid");
    options.table.encoding = "Klingon";
    assert_refused(csv(shift_jis, &options), KN_ERROR_UNSUPPORTED, "no encoding \"Klingon\"");
    kn_dataset *dataset = csv("x,y\n1,\xe4\n", &(kn_csv_options){.table.ignore = {just_y, 1}});
    assert_field(dataset, "features", 1);
    kn_dataset_free(dataset);
}

static void json_lines_keep_late_keys_and_nan(void **state) {
    (void)state;
    const char *text = "{\"a\": 1, \"v\": null}\n{\"a\": NaN, \"b\": 2, \"v\": [NaN, 3]}\n"
                       "{\"a\": 4, \"c\": \"\\\"NaN\", \"y\": -Infinity}\n";
    kn_table_options options = {.allow_missing = true, .ignore = {just_y, 1}};
    kn_dataset *dataset = json_lines(text, &options);
    assert_field(dataset, "features", 1, NAN, NAN, NAN, 0, NAN, NAN, 3, 2, 0, 4, NAN, NAN, NAN, 1);
    assert_names(dataset, "features", "a v[0] v[1] b c=\"NaN");
    kn_dataset_free(dataset);
    options.features = (kn_names){(const char *[]){"b", "v[1]"}, 2};
    dataset = json_lines(text, &options);
    assert_field(dataset, "features", NAN, NAN, 2, 3, NAN, NAN);
    kn_dataset_free(dataset);
    assert_refused(json_lines("{\"a\": 1}\n{\"a\": 1, \"b\": 2}\n", NULL), KN_ERROR_FORMAT,
                   "line 1, column \"b\": the value is missing");
    assert_refused(json_lines("{\"a\": Infinity}\n", NULL), KN_ERROR_FORMAT,
                   "\"Infinity\" is not a number");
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
    write_text("csv", "x,k\n1,\"a\"\n2,\u00e4h\n");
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
        SCRATCH_TEST(labels_go_by_value),
        SCRATCH_TEST(no_row_of_data_is_lost),
        SCRATCH_TEST(spaces_are_not_taken_for_thousands_marks),
        SCRATCH_TEST(text_features_become_categories),
        SCRATCH_TEST(badly_written_numbers_are_no_categories),
        SCRATCH_TEST(numbers_that_f32_would_merge_are_refused),
        SCRATCH_TEST(encodings_are_never_guessed),
        SCRATCH_TEST(json_lines_keep_late_keys_and_nan),
        cmocka_unit_test(numbers_round_like_strtod),
        SCRATCH_TEST(json_lines_hold_numbers_arrays_and_labels),
        SCRATCH_TEST(any_allocation_may_fail),
        SCRATCH_TEST(the_locale_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
