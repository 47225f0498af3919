/* Parses the files of cases, and compares results with PyTorch's within each type's tolerance. */
#include "support/torch_cases.h"

#include "support/check.h"
#include "support/default_device.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_floating(kn_dtype dtype) {
    return dtype == KN_F16 || dtype == KN_BF16 || dtype == KN_F32 || dtype == KN_F64;
}

static case_tensor new_case_tensor(kn_dtype dtype, kn_shape shape) {
    const size_t count = (size_t)kn_shape_count(shape);
    const case_tensor result = {dtype, shape, count, calloc(count + 1, sizeof(double)),
                                calloc(count + 1, sizeof(int64_t))};
    if (!result.values || !result.integers) abort();
    return result;
}

static void free_case_tensor(const case_tensor *tensor) {
    free(tensor->values);
    free(tensor->integers);
}

static void fill_with_pattern(const case_tensor *tensor, size_t pattern) {
    for (size_t i = 0; i < tensor->count; i++)
        tensor->values[i] = ((double)((i * i * 7 + i * 23 + pattern * 17) % 62) * 2 - 61) / 32;
}

kn_tensor case_to_tensor(const case_tensor *source) {
    const kn_tensor_options options = {.dtype = source->dtype};
    if (source->dtype == KN_DTYPE_DEFAULT) return KN_ABSENT;
    if (is_floating(source->dtype)) return kn_from_f64(source->values, source->shape, &options);
    return kn_from_i64(source->integers, source->shape, &options);
}

kn_tensor pattern_tensor(kn_dtype dtype, kn_shape shape, int pattern) {
    const case_tensor source = new_case_tensor(dtype, shape);
    fill_with_pattern(&source, (size_t)pattern);
    const kn_tensor result = case_to_tensor(&source);
    free_case_tensor(&source);
    return result;
}

/* Looseness stands for the rounding of a long computation. That is done in f32 even for a 16-bit
 * result, which is rounded once. */
static double tolerance_of(kn_dtype dtype, double looseness) {
    switch (dtype) {
    case KN_BF16: return fmax(2e-2, looseness * 5e-6);
    case KN_F16: return fmax(3e-3, looseness * 5e-6);
    case KN_F32: return looseness * 5e-6;
    default: return looseness * 1e-13;
    }
}

/* The largest finite value, or 0 if the answer is PyTorch's rounding of zero. In the fixtures, that
 * is one rounding in f64. Among freshly drawn cases, any sum may happen to cancel. */
static double size_of_answer(const case_tensor *expected, double tolerance) {
    double largest = 0;
    for (size_t i = 0; i < expected->count; i++)
        if (isfinite(expected->values[i])) largest = fmax(largest, fabs(expected->values[i]));
    const double noise = getenv("KILN_TEST_CASES")   ? tolerance
                         : expected->dtype == KN_F64 ? 2 * DBL_EPSILON
                                                     : 0;
    return largest > noise ? largest : 0;
}

/* The position of the first wrong value from `start` on, or the count. An error is measured against
 * 1 + the value, but never comes near the largest value of a tensor in which all are small. */
static size_t next_mismatch(const case_tensor *actual, const case_tensor *expected, size_t start,
                            double looseness) {
    const double relative = tolerance_of(expected->dtype, looseness);
    const double largest = size_of_answer(expected, relative);
    const double absolute = largest > 0 ? fmin(relative, largest / 16) : relative;
    for (size_t i = start; i < expected->count; i++) {
        const double value = actual->values[i], wanted = expected->values[i];
        const bool matches =
            !is_floating(expected->dtype) ? actual->integers[i] == expected->integers[i]
            : isfinite(wanted) ? fabs(value - wanted) <= absolute + relative * fabs(wanted)
                               : is_close(value, wanted, 0);
        if (!matches) return i;
    }
    return expected->count;
}

static bool values_match(const case_tensor *actual, const case_tensor *expected, const char *label,
                         double looseness) {
    size_t shown = 0;
    for (size_t i = next_mismatch(actual, expected, 0, looseness); i < expected->count && shown < 6;
         i = next_mismatch(actual, expected, i + 1, looseness), shown++) {
        if (is_floating(expected->dtype)) {
            print_error("%s[%zu] is %.9g, not %.9g\n", label, i, actual->values[i],
                        expected->values[i]);
        } else {
            print_error("%s[%zu] is %" PRId64 ", not %" PRId64 "\n", label, i, actual->integers[i],
                        expected->integers[i]);
        }
    }
    return shown == 0;
}

/* Proves that the comparison can fail. Only finite values are changed, so that a NaN or an infinity
 * does not stand in for the others. */
static bool rejects_wrong_answers(const case_tensor *expected, const char *label,
                                  double looseness) {
    static const double factors[] = {0, -1, 0.875};
    if (size_of_answer(expected, tolerance_of(expected->dtype, looseness)) == 0) return true;
    const case_tensor wrong = new_case_tensor(expected->dtype, expected->shape);
    bool rejects = true;
    for (size_t k = 0; k < sizeof factors / sizeof *factors; k++) {
        for (size_t i = 0; i < wrong.count; i++) {
            const double value = expected->values[i];
            wrong.values[i] = isfinite(value) ? value * factors[k] : value;
            wrong.integers[i] =
                fabs(wrong.values[i]) < 0x1p63 ? (int64_t)wrong.values[i] : INT64_MAX;
        }
        if (next_mismatch(&wrong, expected, 0, looseness) < wrong.count) continue;
        print_error("the check of %s is too loose: %g times the answer passes\n", label,
                    factors[k]);
        rejects = false;
    }
    free_case_tensor(&wrong);
    return rejects;
}

bool matches_case(kn_tensor actual, const case_tensor *expected, const char *label) {
    return matches_case_within(actual, expected, label, 1);
}

bool matches_case_within(kn_tensor actual, const case_tensor *expected, const char *label,
                         double looseness) {
    if (kn_tensor_status(actual) != KN_OK) {
        print_error("%s failed: %s\n", label, kn_error_message());
        return false;
    }
    if (kn_tensor_dtype(actual) != expected->dtype ||
        !kn_shape_equal(kn_tensor_shape(actual), expected->shape)) {
        print_error("%s, of type %s, has the wrong type or shape\n", label,
                    kn_dtype_name(kn_tensor_dtype(actual)));
        return false;
    }
    const case_tensor read = new_case_tensor(expected->dtype, expected->shape);
    const kn_status status = is_floating(read.dtype)
                                 ? kn_read_f64(actual, read.values, read.count)
                                 : kn_read_i64(actual, read.integers, read.count);
    if (status != KN_OK) print_error("%s cannot be read: %s\n", label, kn_error_message());
    const bool matches = status == KN_OK && values_match(&read, expected, label, looseness);
    free_case_tensor(&read);
    return matches && rejects_wrong_answers(expected, label, looseness);
}

static char *next_word(char **rest) {
    return strtok_r(NULL, " \n", rest);
}

static case_tensor parse_tensor(char *word, char **rest) {
    char *text = strchr(word, '[');
    if (!text) return (case_tensor){0};
    *text++ = '\0';
    kn_dtype dtype = KN_BOOL;
    while (dtype < KN_F64 && strcmp(kn_dtype_name(dtype), word) != 0) dtype++;
    assert_string_equal(kn_dtype_name(dtype), word);
    kn_shape shape = {0};
    while (*text != ']' && shape.rank < KN_MAX_RANK)
        shape.dims[shape.rank++] = strtoll(text + (*text == ','), &text, 10);
    const case_tensor result = new_case_tensor(dtype, shape);
    if (text[1] == '~') {
        fill_with_pattern(&result, strtoul(text + 2, &text, 10));
        for (size_t i = 0; *text == '*' && i < result.count; i++)
            result.values[i] *= strtod(text + 1, NULL);
        return result;
    }
    for (size_t i = 0; i < result.count; i++) {
        const char *value = next_word(rest);
        assert_non_null(value);
        result.values[i] = strtod(value, NULL);
        result.integers[i] = strtoll(value, NULL, 10);
    }
    return result;
}

static void parse_case(char *line, torch_case *result) {
    char *rest = NULL, *word = NULL;
    *result = (torch_case){.name = strtok_r(line, " ", &rest)};
    while ((word = next_word(&rest)) && *word != ':' && result->number_count < CASE_MAX_NUMBERS)
        result->numbers[result->number_count++] = strtod(word, NULL);
    while ((word = next_word(&rest)) && *word != '=' && result->input_count < CASE_MAX_TENSORS)
        result->inputs[result->input_count++] = parse_tensor(word, &rest);
    while ((word = next_word(&rest)) && result->output_count < CASE_MAX_TENSORS)
        result->outputs[result->output_count++] = parse_tensor(word, &rest);
    assert_null(word);
    assert_true(result->output_count > 0);
}

static bool device_takes_all(const case_tensor *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (tensors[i].dtype != KN_DTYPE_DEFAULT && !default_device_takes(tensors[i].dtype))
            return false;
    return true;
}

/* A third of the lines, spread so as not to fall in step with a pattern in the file. */
static bool is_in_sample(size_t line) {
    return (uint32_t)(line * 0x9E3779B9U) < UINT32_MAX / 3;
}

void check_torch_cases(const char *file, bool (*check)(const torch_case *)) {
    char path[4096];
    snprintf(path, sizeof path, "%s%s", *file == '/' ? "" : KILN_TEST_DATA "/", file);
    FILE *stream = fopen(path, "r");
    assert_non_null(stream);
    const bool samples = default_device_compiles() && fusion_is_off() &&
                         !number_from_environment("KILN_TEST_ALL", 0);
    size_t number = 0, run = 0, failures = 0, capacity = 0;
    char *line = NULL;
    while (getline(&line, &capacity, stream) > 0) {
        number++;
        if (samples && !is_in_sample(number)) continue;
        torch_case item;
        parse_case(line, &item);
        if (device_takes_all(item.inputs, item.input_count) &&
            device_takes_all(item.outputs, item.output_count)) {
            const kn_scope scope = kn_scope_open();
            if (!check(&item)) {
                print_error("%s:%zu: %s differs from PyTorch\n", path, number, item.name);
                failures++;
            }
            assert_ok(kn_scope_close(scope));
            run++;
        }
        for (int i = 0; i < CASE_MAX_TENSORS; i++) {
            free_case_tensor(&item.inputs[i]);
            free_case_tensor(&item.outputs[i]);
        }
    }
    free(line);
    fclose(stream);
    if (run < number)
        print_message("Ran %zu of %zu cases; the others %s.\n", run, number,
                      samples ? "would take long to compile"
                              : "have types that the device refuses");
    assert_true(run > 0);
    assert_int_equal(failures, 0);
}
