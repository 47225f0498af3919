/* Converts loaded elements a run at a time, and finds the first whose value the conversion
 * changed. */
#include "tensor/load/narrowing.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

#define RUN_ELEMENTS 256

static bool holds_all(kn_dtype to, kn_dtype from) {
    if (to == from || from == KN_BOOL) return true;
    if (kn_dtype_is_float(from) && !kn_dtype_is_float(to)) return false;
    if (kn_dtype_is_unsigned(to) && !kn_dtype_is_unsigned(from)) return false;
    return kn_dtype_size(to) > kn_dtype_size(from);
}

/* By the bits, since this runs over every weight of a model that is loaded into 16 bits. */
static bool has_infinity(const unsigned char *elements, kn_dtype dtype, size_t count) {
    const uint16_t narrow_infinity = dtype == KN_F16 ? 0x7C00U : 0x7F80U;
    int found = 0;
    for (size_t i = 0; dtype != KN_F32 && i < count; i++) {
        uint16_t bits;
        memcpy(&bits, elements + i * sizeof bits, sizeof bits);
        found |= (bits & 0x7FFFU) == narrow_infinity;
    }
    for (size_t i = 0; dtype == KN_F32 && i < count; i++) {
        uint32_t bits;
        memcpy(&bits, elements + i * sizeof bits, sizeof bits);
        found |= (bits & 0x7FFFFFFFU) == 0x7F800000U;
    }
    return found;
}

static kn_status check_run(const void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype,
                           size_t count) {
    const bool rounds = kn_dtype_is_float(to_dtype) && kn_dtype_is_float(from_dtype);
    if (rounds && !has_infinity(to, to_dtype, count)) return KN_OK;
    double before[RUN_ELEMENTS], after[RUN_ELEMENTS];
    /* Doubles cannot tell large integers apart. */
    uint64_t bits_before[RUN_ELEMENTS], bits_after[RUN_ELEMENTS];
    kn_convert(before, KN_F64, from, from_dtype, count);
    kn_convert(after, KN_F64, to, to_dtype, count);
    kn_convert(bits_before, KN_U64, from, from_dtype, count);
    kn_convert(bits_after, KN_U64, to, to_dtype, count);
    for (size_t i = 0; i < count; i++) {
        const bool is_kept = rounds ? !isinf(after[i]) || isinf(before[i])
                                    : before[i] == after[i] && bits_before[i] == bits_after[i] &&
                                          fabs(before[i]) < 0x1p64;
        if (is_kept) continue;
        return kn_fail(KN_ERROR_TYPE, "the %s value %.*g does not fit %s; use a type that holds it",
                       kn_dtype_name(from_dtype), kn_dtype_is_float(from_dtype) ? 9 : 20, before[i],
                       kn_dtype_name(to_dtype));
    }
    return KN_OK;
}

kn_status kn_convert_checked(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype,
                             size_t count) {
    kn_convert(to, to_dtype, from, from_dtype, count);
    if (holds_all(to_dtype, from_dtype)) return KN_OK;
    for (size_t done = 0; done < count; done += RUN_ELEMENTS) {
        KN_TRY(check_run((const char *)to + done * kn_dtype_size(to_dtype), to_dtype,
                         (const char *)from + done * kn_dtype_size(from_dtype), from_dtype,
                         KN_MIN(count - done, RUN_ELEMENTS)));
    }
    return KN_OK;
}

kn_status kn_check_elements_fit(const void *from, kn_dtype from_dtype, size_t count,
                                kn_dtype to_dtype) {
    if (holds_all(to_dtype, from_dtype)) return KN_OK;
    uint64_t converted[RUN_ELEMENTS];
    for (size_t done = 0; done < count; done += RUN_ELEMENTS) {
        KN_TRY(kn_convert_checked(converted, to_dtype,
                                  (const char *)from + done * kn_dtype_size(from_dtype), from_dtype,
                                  KN_MIN(count - done, RUN_ELEMENTS)));
    }
    return KN_OK;
}

kn_status kn_check_tensor_fits(kn_tensor x, kn_dtype to_dtype) {
    KN_TRY(kn_tensor_status(x));
    const kn_dtype dtype = kn_tensor_dtype(x);
    if (holds_all(to_dtype, dtype)) return KN_OK;
    const size_t count = (size_t)kn_tensor_count(x);
    void *elements = kn_alloc(count, kn_dtype_size(dtype));
    kn_status status = elements ? kn_read(x, dtype, elements, count) : KN_ERROR_MEMORY;
    if (status == KN_OK) status = kn_check_elements_fit(elements, dtype, count, to_dtype);
    kn_free(elements);
    return status;
}
