/* Spells out wgmma as inline PTX. */
#include "backend/cuda/warp/wgmma.h"

/* Sums that are overwritten are no inputs, so their registers are free until then. */
static void write_instruction(kn_text *source, kn_warp_format format, const kn_wgmma *product,
                              bool accumulates) {
    const char *type = format == KN_WARP_F16 ? "f16" : "bf16";
    const int sums = product->columns / 2;
    kn_text_append(source,
                   "        asm volatile(\"wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {",
                   product->columns, type, type);
    for (int i = 0; i < sums; i++) kn_text_append(source, "%s%%%d", i ? ", " : "", i);
    if (product->has_a_in_registers)
        kn_text_append(source, "}, {%%%d, %%%d, %%%d, %%%d}", sums + 1, sums + 2, sums + 3,
                       sums + 4);
    else
        kn_text_append(source, "}, %%%d", sums + 1);
    kn_text_append(source, ", %%%d, %d, 1, 1, %s%d;\"\n            :", sums, accumulates,
                   product->has_a_in_registers ? "" : "0, ", product->has_row_major_b);
    for (int i = 0; i < sums; i++) {
        kn_text_append(source, "%s \"%cf\"(sums[%d][%d])", i ? "," : "", accumulates ? '+' : '=',
                       i / 4, i % 4);
    }
    kn_text_append(source, "\n            : \"l\"(descriptor(b)), %s);\n",
                   product->has_a_in_registers
                       ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])"
                       : "\"l\"(descriptor(a))");
}

void kn_write_wgmma(kn_text *source, kn_warp_format format, const kn_wgmma *product) {
    kn_text_append(source,
                   "\nDEVICE void %s(float sums[%d][4], %s, unsigned b, bool accumulates) {\n"
                   "    if (accumulates)\n",
                   product->name, product->columns / 8,
                   product->has_a_in_registers ? "const unsigned a[4]" : "unsigned a");
    write_instruction(source, format, product, true);
    kn_text_append(source, "    else\n");
    write_instruction(source, format, product, false);
    kn_text_append(source, "}\n");
}
