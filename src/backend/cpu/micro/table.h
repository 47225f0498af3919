/* Builds one instruction set's kn_isa from all the micro-kernels. The including isa_*.c defines
 * ISA_TABLE, LANES and PANEL_VECTORS. */
#ifndef KILN_BACKEND_CPU_MICRO_TABLE_H
#define KILN_BACKEND_CPU_MICRO_TABLE_H

#include "backend/cpu/micro/chain.h"
#include "backend/cpu/micro/copy.h"
#include "backend/cpu/micro/decoding.h"
#include "backend/cpu/micro/depthwise.h"
#include "backend/cpu/micro/elementwise.h"
#include "backend/cpu/micro/fetch.h"
#include "backend/cpu/micro/fold.h"
#include "backend/cpu/micro/gemms.h"
#include "backend/cpu/micro/halves.h"
#include "backend/cpu/micro/longs.h"
#include "backend/cpu/micro/matvec.h"
#include "backend/cpu/micro/quantized.h"
#include "backend/cpu/micro/random.h"
#include "backend/cpu/micro/scatter.h"
#include "backend/cpu/micro/softmax.h"
#include "backend/cpu/micro/taps.h"
#include "backend/cpu/micro/winograd.h"

// clang-format off
#define WORD_OPS \
    [KN_OP_NEG] = word_neg, [KN_OP_ADD] = word_add, [KN_OP_SUB] = word_sub, \
    [KN_OP_MUL] = word_mul, [KN_OP_EQ] = word_eq, [KN_OP_NE] = word_ne, [KN_OP_AND] = word_and, \
    [KN_OP_OR] = word_or, [KN_OP_XOR] = word_xor, [KN_OP_SHL] = word_shl

const kn_isa ISA_TABLE = {
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .f32 = {[KN_OP_NEG] = f32_neg, [KN_OP_ABS] = f32_abs, [KN_OP_SQRT] = f32_sqrt,
            [KN_OP_EXP] = f32_exp, [KN_OP_EXPM1] = f32_expm1, [KN_OP_LOG] = f32_log,
            [KN_OP_LOG1P] = f32_log1p, [KN_OP_TANH] = f32_tanh, [KN_OP_SIGMOID] = f32_sigmoid,
            [KN_OP_SIN] = f32_sin, [KN_OP_COS] = f32_cos,
            [KN_OP_ERF] = f32_erf, [KN_OP_FLOOR] = f32_floor, [KN_OP_ROUND] = f32_round,
            [KN_OP_ADD] = f32_add, [KN_OP_SUB] = f32_sub, [KN_OP_MUL] = f32_mul,
            [KN_OP_DIV] = f32_div, [KN_OP_MAX] = f32_max, [KN_OP_MIN] = f32_min,
            [KN_OP_FMOD] = f32_fmod, [KN_OP_POW] = f32_pow, [KN_OP_ATAN2] = f32_atan2,
            [KN_OP_EQ] = f32_eq, [KN_OP_NE] = f32_ne, [KN_OP_LT] = f32_lt, [KN_OP_LE] = f32_le},
    .i32 = {WORD_OPS, [KN_OP_MAX] = i32_max, [KN_OP_MIN] = i32_min, [KN_OP_LT] = i32_lt,
            [KN_OP_LE] = i32_le, [KN_OP_SHR] = i32_shr},
    .u32 = {WORD_OPS, [KN_OP_LT] = u32_lt, [KN_OP_LE] = u32_le, [KN_OP_SHR] = u32_shr},
    .i64 = {[KN_OP_ADD] = i64_add, [KN_OP_SUB] = i64_sub, [KN_OP_MUL] = i64_mul,
            [KN_OP_MAX] = i64_max, [KN_OP_MIN] = i64_min, [KN_OP_EQ] = i64_eq, [KN_OP_NE] = i64_ne,
            [KN_OP_LT] = i64_lt, [KN_OP_LE] = i64_le},
    .at_least = f32_at_least,
    .at_most = f32_at_most,
    .round_trip = {[KN_U8] = as_u8, [KN_I8] = as_i8, [KN_BF16] = as_bf16},
    .linkable = linkable,
    .run_chain = run_chain,
    .select = word_select,
    .select_long = long_select,
    .gather_words = gather_words,
    .gather_rows = gather_rows,
    .load_bytes = load_bytes,
    .random = step_random,
    .find_cast = find_any_cast,
    .widen = {[KN_BOOL] = widen_bool, [KN_I8] = widen_i8, [KN_U8] = widen_u8, [KN_I16] = widen_i16,
              [KN_U16] = widen_u16, [KN_F16] = widen_f16, [KN_BF16] = widen_bf16},
    .narrow = {[KN_BOOL] = narrow_bool, [KN_I8] = narrow_to_byte, [KN_U8] = narrow_to_byte,
               [KN_I16] = narrow_to_half, [KN_U16] = narrow_to_half, [KN_F16] = narrow_f16,
               [KN_BF16] = narrow_bf16},
    .fold_f32 = fold_f32,
    .fold_i32 = fold_i32,
    .copy_grid = copy_grid,
    .close_gaps = close_gaps,
    .read = read_view,
    .write = write_view,
    .list_addresses = list_addresses,
    .multiply = f32_multiply,
    .add_indices = add_indices,
    .scatter_rows = scatter_rows,
    .multiply_channelwise = multiply_channelwise,
    .multiply_by_dots = multiply_by_dots,
    .multiply_narrow = multiply_narrow,
    .depthwise = {{[1] = slide_1_1, [3] = slide_3_1, [5] = slide_5_1, [7] = slide_7_1},
                  {[3] = slide_3_2, [5] = slide_5_2}},
    .gemms = gemms,
    .recode = {[KN_AS_F32] = {[KN_AS_F32] = same_words, [KN_AS_F16] = f32_from_f16,
                              [KN_AS_BF16] = f32_from_bf16},
               [KN_AS_BF16] = {[KN_AS_BF16] = same_i16s},
               [KN_AS_U8] = {[KN_AS_U8] = same_bytes, [KN_AS_I8] = shifted_bytes},
               [KN_AS_I8] = {[KN_AS_U8] = shifted_bytes, [KN_AS_I8] = same_bytes},
               [KN_AS_I16] = {[KN_AS_U8] = i16_from_u8, [KN_AS_I8] = i16_from_i8,
                              [KN_AS_I4] = i16_from_i4}},
    .interleave = interleave,
    .add_integer_terms = add_integer_terms,
    .matvec_by_dots = {[KN_AS_F32] = f32_by_dots, [KN_AS_F16] = f16_by_dots,
                       [KN_AS_BF16] = bf16_by_dots, [KN_AS_U8] = u8_by_dots,
                       [KN_AS_I8] = i8_by_dots},
    .matvec_by_rows = {[KN_AS_F32] = f32_by_rows, [KN_AS_F16] = f16_by_rows,
                       [KN_AS_BF16] = bf16_by_rows},
    .matvec_by_groups = {[KN_AS_I8] = i8_by_groups, [KN_AS_I4] = i4_by_groups},
    .cut_into_chunks = cut_into_chunks,
    .round_groups = round_groups,
    .pack_strips = pack_strips,
    .blend_rows = blend_rows,
    .max_rows = max_rows,
    .max_byte_rows = max_byte_rows,
    .route_rows = route_rows,
    .to_points = to_points,
    .from_points = from_points,
    .keep_doubtful = keep_doubtful,
    .clear_taps = clear_taps,
    .nonzero_channels = nonzero_channels,
    .correlate = correlate,
    .fold_scores = fold_scores,
    .differentiate_scores = differentiate_scores,
    .drop_scores = drop_scores,
    .score_keys = score_keys,
    .weigh_keys = weigh_keys,
    .narrow_grid = narrow_grid,
};
// clang-format on

#endif
