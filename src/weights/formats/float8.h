/* The floating-point types of 8 bits, which Kiln reads as bf16: that holds each of their values. */
#ifndef KILN_WEIGHTS_FORMATS_FLOAT8_H
#define KILN_WEIGHTS_FORMATS_FLOAT8_H

#include <kiln/base.h>

typedef struct kn_float8 {
    const char *safetensors_name, *torch_name;
    int mantissa_bits, bias;
    enum {
        KN_FLOAT8_IEEE,         /* the highest exponent is for infinity and NaN */
        KN_FLOAT8_FINITE,       /* only all ones is NaN */
        KN_FLOAT8_ONE_ZERO,     /* NaN has the place of -0 */
        KN_FLOAT8_POWER_OF_TWO, /* no sign and no zero; all ones is NaN */
    } kind;
} kn_float8;

#define KN_FLOAT8_COUNT 5
extern const kn_float8 kn_float8_types[KN_FLOAT8_COUNT];

/* The bf16 bits for each byte. */
void kn_float8_table(const kn_float8 *type, uint16_t table[UINT8_MAX + 1]);

#endif
