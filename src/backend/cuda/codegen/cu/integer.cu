// Integer ops: $T is the type, $0 its width and $1 its unsigned twin, in which arithmetic wraps.

#define neg_$T(a) (($T)(0 - ($1)(a)))
#define add_$T(a, b) (($T)(($1)(a) + ($1)(b)))
#define sub_$T(a, b) (($T)(($1)(a) - ($1)(b)))
#define mul_$T(a, b) (($T)(($1)(a) * ($1)(b)))
#define abs_$T(a) ((a) < 0 ? neg_$T(a) : (a))
#define div_$T(a, b) ((b) == 0 || ((b) < 0 && ~(b) == 0) ? mul_$T(a, b) : (a) / (b))
#define fmod_$T(a, b) ((b) == 0 || ((b) < 0 && ~(b) == 0) ? 0 : (a) % (b))
#define shl_$T(a, count) (($1)(count) < $0 ? ($T)(($1)(a) << (count)) : 0)
#define shr_$T(a, count) (($1)(count) < $0 ? (a) >> (count) : (a) >> ($0 - 1) >> 1)

DEVICE $T pow_$T($T base, $T exponent) {
    if (exponent < 0 && abs_$T(base) != 1) return 0;
    $T result = 1;
    for ($1 rest = exponent < 0 ? exponent & 1 : exponent; rest; rest >>= 1) {
        if (rest & 1) result = mul_$T(result, base);
        base = mul_$T(base, base);
    }
    return result;
}
