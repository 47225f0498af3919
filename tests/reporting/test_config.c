/* Configs from flags and JSON: defaults, precedence, exact numbers, help text and bad input. */
#include "base/memory.h"
#include "scratch.h"
#include "support/check.h"

#include <kiln/config.h>

#include <float.h>
#include <locale.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum method { ADAM, SGD } method;

typedef struct settings {
    int epochs;
    double learning_rate, any;
    float dropout;
    uint64_t seed;
    int8_t tiny;
    bool shuffle, resume;
    method optimizer;
    struct {
        int64_t hidden;
    } model;
    char name[16], out[16];
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "10", "[1, inf)", "Passes over the data."),
    KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "1e-4", "(0, 1]",
                    "How far each step moves the weights, before the schedule scales it down."),
    KN_CONFIG_FIELD(settings, any, KN_CONFIG_REAL, "0", NULL, NULL),
    KN_CONFIG_FIELD(settings, dropout, KN_CONFIG_REAL, "0.1", "[0, 0.1]", "Share dropped."),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "42", NULL, "Seed."),
    KN_CONFIG_FIELD(settings, tiny, KN_CONFIG_INT, "-1", NULL, "A byte."),
    KN_CONFIG_FIELD(settings, shuffle, KN_CONFIG_BOOL, "true", NULL, "Shuffle."),
    KN_CONFIG_FIELD(settings, optimizer, KN_CONFIG_CHOICE, "adam", "adam|sgd", "Method."),
    KN_CONFIG_FIELD(settings, model.hidden, KN_CONFIG_INT, "512", NULL, "Width."),
    KN_CONFIG_FIELD(settings, name, KN_CONFIG_TEXT, "run", NULL, "Name."),
    KN_CONFIG_FLAG(settings, resume, KN_CONFIG_BOOL, "false", NULL, "Continue."),
    KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, NULL, NULL, "Folder."),
};
static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, "Trains.");

static settings defaults(void) {
    settings config;
    memset(&config, 0, sizeof config);
    assert_ok(kn_config_defaults(&schema, &config));
    return config;
}

/* The words of `line` as a command line, valid until the next call. */
static char **split(const char *line, int *count) {
    static char text[512], *words[32];
    snprintf(text, sizeof text, "bin/train %s", line);
    *count = 0;
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) words[(*count)++] = word;
    return words;
}

static kn_status parse(settings *config, const char *line) {
    int count;
    char **words = split(line, &count);
    bool wants_help;
    return kn_config_parse(&schema, config, count, words, &wants_help);
}

static void defaults_are_written_as_json(void **state) {
    (void)state;
    const settings config = defaults();
    char json[512];
    const size_t length = kn_config_to_json(&schema, &config, json, sizeof json);
    assert_string_equal(json, "{\n  \"format_version\": 1,\n  \"epochs\": 10,\n"
                              "  \"learning_rate\": 0.0001,\n  \"any\": 0.0,\n  \"dropout\": 0.1,\n"
                              "  \"seed\": 42,\n  \"tiny\": -1,\n  \"shuffle\": true,\n"
                              "  \"optimizer\": \"adam\",\n  \"model.hidden\": 512,\n"
                              "  \"name\": \"run\"\n}\n");
    assert_int_equal(length, strlen(json));
    assert_int_equal(kn_config_to_json(&schema, &config, NULL, 0), length);
}

static void flags_take_both_forms(void **state) {
    (void)state;
    settings config;
    assert_ok(parse(&config,
                    "--out a --learning-rate 0.5 --epochs=3 --no-shuffle --resume --any -2 "
                    "--optimizer sgd --model-hidden 7 --tiny -128 --name= "
                    "--seed 18446744073709551615"));
    assert_true(config.learning_rate == 0.5 && config.epochs == 3 && config.any == -2);
    assert_true(!config.shuffle && config.resume && config.optimizer == SGD);
    assert_true(config.model.hidden == 7 && config.tiny == -128 && config.seed == UINT64_MAX);
    assert_true(config.dropout == 0.1F);
    assert_string_equal(config.name, "");
    assert_string_equal(config.out, "a");
}

static void wrong_usage_is_named_and_changes_nothing(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"--epochs 3", "--out is required"},
        {"--epochs 3 --epoch 4", "unknown flag --epoch"},
        {"--no-epochs", "unknown flag --no-epochs"},
        {"--", "unknown flag --"},
        {"stray", "unexpected argument 'stray'"},
        {"--epochs", "--epochs needs a value"},
        {"--out --resume", "--out needs a value"},
        {"--epochs 0", "--epochs must be in [1, inf), not 0"},
        {"--epochs 2.5", "whole number, not '2.5'"},
        {"--epochs=", "whole number, not ''"},
        {"--epochs 2147483648", "to 2147483647"},
        {"--tiny -129", "from -128 to 127"},
        {"--seed -1", "from 0 to 18446744073709551615"},
        {"--seed 18446744073709551616", "from 0 to"},
        {"--learning-rate 0", "(0, 1]"},
        {"--learning-rate 0,5", "not '0,5'"},
        {"--any nan", "--any must be a number"},
        {"--any 1e999", "--any must be a number"},
        {"--dropout 1e39", "must fit a float"},
        {"--optimizer ada", "one of adam|sgd, not 'ada'"},
        {"--shuffle=maybe", "one of false|true"},
        {"--name 0123456789abcdef", "at most 15 bytes"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        settings config = defaults();
        config.epochs = 99;
        assert_fails(parse(&config, cases[i][0]), KN_ERROR_ARGUMENT, cases[i][1]);
        assert_int_equal(config.epochs, 99);
    }
}

static void bad_json_is_named_and_changes_nothing(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"epochs\": 3, \"epoch\": 3}", "unknown key 'epoch'"},
        {"{\"epochs\": 3, \"name\": 1}", "'name' must be a string"},
        {"{\"epochs\": \"3\"}", "'epochs' must be a whole number"},
        {"{\"epochs\": 2.5}", "'epochs' must be a whole number"},
        {"{\"epochs\": null}", "'epochs' must be a whole number"},
        {"{\"shuffle\": 1}", "'shuffle' must be true or false"},
        {"{\"learning_rate\": 2}", "'learning_rate' must be in (0, 1]"},
        {"{\"epochs\": 3,\n \"epochs\": 4}", "line 2"},
        {"{\"format_version\": 2, \"later\": 1}", "'format_version' is not 1"},
        {"[]", "not a JSON object"},
        {"", "line 1"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        settings config = defaults();
        assert_fails(kn_config_from_json(&schema, &config, cases[i][0]), KN_ERROR_FORMAT,
                     cases[i][1]);
        assert_int_equal(config.epochs, 10);
    }
}

static void check_round_trip(double value) {
    settings written = defaults(), read = defaults();
    written.any = value;
    written.dropout = isfinite(value) ? (float)fmod(fabs(value), 0.1) : 0;
    written.seed = UINT64_MAX;
    written.model.hidden = INT64_MIN;
    strcpy(written.name, "\"\\\n\x01\xc3\xa9");
    char json[512];
    assert_in_range(kn_config_to_json(&schema, &written, json, sizeof json), 1, sizeof json - 1);
    assert_ok(kn_config_from_json(&schema, &read, json));
    assert_memory_equal(&read.any, &value, sizeof value);
    assert_true(read.dropout == written.dropout);
    assert_true(read.seed == UINT64_MAX && read.model.hidden == INT64_MIN);
    assert_string_equal(read.name, written.name);
}

static void numbers_keep_their_bits(void **state) {
    (void)state;
    const double edges[] = {-0.0,    0.1 + 0.2, 1e15,         1e22,     0x1p63,
                            DBL_MAX, DBL_MIN,   DBL_TRUE_MIN, INFINITY, -INFINITY};
    for (size_t i = 0; i < KN_COUNT_OF(edges); i++) check_round_trip(edges[i]);
    uint64_t bits = 1;
    for (int i = 0; i < 1000; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        double value;
        memcpy(&value, &bits, sizeof value);
        if (!isnan(value)) check_round_trip(value);
    }
}

static void a_decimal_comma_locale_changes_nothing(void **state) {
    (void)state;
    write_text("source", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\n"
                         "END LC_NUMERIC\n");
    char *const command[] = {"localedef", "--quiet", "-c", "-i", "./source", "./comma", NULL};
    pid_t child;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, NULL, 0);
    char folder[512], text[512];
    setenv("LOCPATH", getcwd(folder, sizeof folder), 1);
    const bool has_locale = setlocale(LC_NUMERIC, "comma") != NULL;
    unsetenv("LOCPATH");
    if (!has_locale) skip();

    settings config;
    assert_ok(parse(&config, "--out a --learning-rate 0.25"));
    assert_ok(kn_config_from_json(&schema, &config, "{\"any\": 1.5}"));
    kn_config_to_json(&schema, &config, text, sizeof text);
    assert_non_null(strstr(text, "\"learning_rate\": 0.25,\n  \"any\": 1.5,"));
    snprintf(text, sizeof text, "%.1f", config.any);
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(text, "1,5");
}

static void flags_override_a_file(void **state) {
    (void)state;
    settings config = defaults();
    config.epochs = 4;
    config.tiny = 5;
    assert_ok(kn_config_save(&schema, &config, "config.json"));
    assert_ok(parse(&config, "--epochs 6 --config config.json --out a"));
    assert_true(config.epochs == 6 && config.tiny == 5);

    write_text("marked.json", "\xEF\xBB\xBF{\"tiny\": 9}\r\n");
    assert_ok(kn_config_load(&schema, &config, "marked.json"));
    assert_true(config.epochs == 6 && config.tiny == 9);
    static const char utf16[] = "\xff\xfe{\0\"\0t\0i\0n\0y\0\"\0:\0\x37\0}";
    FILE *wide = fopen("wide.json", "wb");
    assert_non_null(wide);
    assert_int_equal(fwrite(utf16, 1, sizeof utf16, wide), sizeof utf16);
    fclose(wide);
    assert_ok(kn_config_load(&schema, &config, "wide.json"));
    assert_int_equal(config.tiny, 7);
    write_text("latin.json", "{\n\"out\": \"\xe4\"}");
    assert_fails(kn_config_load(&schema, &config, "latin.json"), KN_ERROR_FORMAT,
                 "line 2, column 8: it is not UTF-8");
    assert_ok(kn_config_from_json(&schema, &config, "{\"format_version\": 1.0}"));
    assert_fails(kn_config_from_json(&schema, &config, "{\"tiny\": 1,}"), KN_ERROR_FORMAT,
                 "no comma");
    assert_fails(kn_config_from_json(&schema, &config, "// Mine\n{}"), KN_ERROR_FORMAT,
                 "no comments");
    assert_fails(kn_config_from_json(&schema, &config, "{\"tiny\": \"1\"}"), KN_ERROR_FORMAT,
                 "not the string \"1\"");
    assert_fails(kn_config_load(&schema, &config, "none.json"), KN_ERROR_IO, "none.json: No such");
    assert_fails(kn_config_load(&schema, &config, "."), KN_ERROR_IO, "directory");
}

static void a_struct_that_would_not_load_is_not_saved(void **state) {
    (void)state;
    settings config = defaults();
    assert_ok(kn_config_save(&schema, &config, "config.json"));
    config.any = NAN;
    assert_fails(kn_config_save(&schema, &config, "config.json"), KN_ERROR_ARGUMENT, "'any' must");
    assert_ok(kn_config_load(&schema, &config, "config.json"));
    strcpy(config.name, "\xff");
    assert_fails(kn_config_save(&schema, &config, "config.json"), KN_ERROR_ARGUMENT, "UTF-8");
    config = defaults();
    config.optimizer = (method)2;
    assert_int_equal(kn_config_to_json(&schema, &config, NULL, 0), 0);
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "'optimizer' must");
}

/* The exit code, or -1 for "go on". What it prints goes into `text`. */
static int run_main(const char *line, int descriptor, char text[2048]) {
    FILE *capture = tmpfile();
    fflush(NULL);
    const int original = dup(descriptor);
    dup2(fileno(capture), descriptor);
    int count, code = -2;
    char **words = split(line, &count);
    settings config;
    if (kn_config_from_main(&schema, &config, count, words, &code)) code = -1;
    dup2(original, descriptor);
    close(original);
    rewind(capture);
    text[fread(text, 1, 2047, capture)] = '\0';
    fclose(capture);
    return code;
}

static void main_tells_the_outcomes_apart(void **state) {
    (void)state;
    char text[2048];
    assert_int_equal(run_main("--out a", STDOUT_FILENO, text), -1);
    assert_string_equal(text, "");
    assert_int_equal(run_main("--wrong", STDERR_FILENO, text), 2);
    assert_string_equal(text, "train: unknown flag --wrong (see --help)\n");
    assert_int_equal(run_main("--config none.json", STDERR_FILENO, text), 1);
    assert_int_equal(run_main("--wrong -h", STDOUT_FILENO, text), 0);
    assert_non_null(strstr(text, "Usage: train --out TEXT [FLAGS]\n\nTrains.\n"));
    assert_non_null(strstr(text, "  --[no-]shuffle            Shuffle. Default: true.\n"));
    assert_non_null(strstr(text, "  --optimizer adam|sgd "));
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        assert_in_range(strlen(line), 1, 80);
    }
}

static void the_help_lists_each_flag_and_reports_its_length(void **state) {
    (void)state;
    char whole[4096], cut[8];
    const size_t length = kn_config_help(&schema, "train", whole, sizeof whole);
    assert_int_equal(length, strlen(whole));
    assert_true(strstr(whole, "train") && strstr(whole, "Trains.") && strstr(whole, "--epochs"));
    assert_int_equal(kn_config_help(&schema, "train", cut, sizeof cut), length);
    assert_int_equal(strlen(cut), sizeof cut - 1);
}

static void a_wrong_table_is_refused(void **state) {
    (void)state;
    static const struct {
        kn_config_field field;
        const char *words;
    } cases[] = {
        {KN_CONFIG_FIELD(settings, name, KN_CONFIG_REAL, "1", NULL, ""), "size"},
        {KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "x", NULL, ""), "default of 'seed'"},
        {KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "1", "1..2", ""), "interval"},
        {KN_CONFIG_FIELD(settings, optimizer, KN_CONFIG_CHOICE, "a", NULL, ""), "no choices"},
        {KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "1", NULL, ""), "twice"},
        {{.name = "help", .kind = KN_CONFIG_BOOL, .size = 1}, "taken"},
    };
    settings config;
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        const kn_config_field pair[] = {fields[0], cases[i].field};
        const kn_config_schema wrong = KN_CONFIG_SCHEMA(pair, NULL);
        assert_fails(kn_config_defaults(&wrong, &config), KN_ERROR_STATE, cases[i].words);
    }
    assert_fails(kn_config_defaults(NULL, &config), KN_ERROR_STATE, "no field table");
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    settings config = defaults();
    int failures = 0;
    for (;; failures++) {
        kn_fail_allocation_after(failures);
        kn_status status = kn_config_save(&schema, &config, "config.json");
        if (status == KN_OK) status = parse(&config, "--config config.json --out a");
        kn_fail_allocation_after(-1);
        if (status == KN_OK) break;
        assert_int_equal(status, KN_ERROR_MEMORY);
    }
    assert_true(failures > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_written_as_json),
        cmocka_unit_test(flags_take_both_forms),
        cmocka_unit_test(wrong_usage_is_named_and_changes_nothing),
        cmocka_unit_test(bad_json_is_named_and_changes_nothing),
        cmocka_unit_test(numbers_keep_their_bits),
        scratch_test(a_decimal_comma_locale_changes_nothing),
        scratch_test(flags_override_a_file),
        scratch_test(a_struct_that_would_not_load_is_not_saved),
        scratch_test(main_tells_the_outcomes_apart),
        cmocka_unit_test(the_help_lists_each_flag_and_reports_its_length),
        cmocka_unit_test(a_wrong_table_is_refused),
        scratch_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
