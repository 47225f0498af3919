/* Decodes each 8-bit format from its mantissa width and bias into a 256-entry lookup table. */
#include "weights/formats/float8.h"

#include "base/dtype.h"

#include <math.h>

#define SIGN 0x80

const kn_float8 kn_float8_types[KN_FLOAT8_COUNT] = {
    {"F8_E4M3", "float8_e4m3fn", 3, 7, KN_FLOAT8_FINITE},
    {"F8_E5M2", "float8_e5m2", 2, 15, KN_FLOAT8_IEEE},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 3, 8, KN_FLOAT8_ONE_ZERO},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 2, 16, KN_FLOAT8_ONE_ZERO},
    {"F8_E8M0", "float8_e8m0fnu", 0, 127, KN_FLOAT8_POWER_OF_TWO},
};

static float value_of(const kn_float8 *type, int byte) {
    if (type->kind == KN_FLOAT8_POWER_OF_TWO)
        return byte == UINT8_MAX ? NAN : ldexpf(1, byte - type->bias);
    const int one = 1 << type->mantissa_bits, magnitude = byte % SIGN, exponent = magnitude / one,
              mantissa = magnitude % one;
    const float sign = byte & SIGN ? -1 : 1;
    if (type->kind == KN_FLOAT8_ONE_ZERO ? byte == SIGN : magnitude == SIGN - 1) return NAN;
    if (type->kind == KN_FLOAT8_IEEE && magnitude >= SIGN - one)
        return mantissa ? NAN : sign * INFINITY;
    return sign * ldexpf((float)(exponent ? one + mantissa : 2 * mantissa),
                         exponent - type->bias - type->mantissa_bits);
}

void kn_float8_table(const kn_float8 *type, uint16_t table[UINT8_MAX + 1]) {
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        table[byte] = kn_f32_to_bf16(value_of(type, byte));
}
