// Scatter of single elements, which are too many to search and too small to repay a sort. It uses
// only integer atomics, whose result does not depend on their order, so runs repeat bit for bit.
// Each element of the destination has a tally. The passes clear it, fill it and apply it.
//
// To overwrite or take an extreme, the tally is the largest of the sources' ranks and numbers. A sum of
// floats first finds the largest magnitude, and then adds in fixed point, with `fraction_bits` below it.

#define INFINITE 0x7F800000u
#define SIGN 0x80000000u
#define tally(element) ((u64 *)args.workspace + (element))
#define largest(element) ((u32 *)tally(args.elements) + (element))

DEVICE u32 rank_of(Value value) {
    if (OVERWRITES) return 0;
    const u32 bits = IS_FLOAT ? __float_as_uint(value) : (u32)value;
    const u32 rank = IS_FLOAT && bits & SIGN ? ~bits : bits ^ (IS_SIGNED ? SIGN : 0);
    return value != value ? ~0u : TAKES_LEAST ? ~rank : rank;
}

DEVICE i32 exponent_of(u32 magnitude) { return GREATER(magnitude >> 23, 1); }

// Beside an infinity, the two halves only count those of each sign.
DEVICE u64 in_fixed_point(const Arguments *arguments, u32 bits, u32 most) {
    const u32 magnitude = bits & ~SIGN;
    if (most >= INFINITE) return (u64)(magnitude == INFINITE) << (bits & SIGN ? 32 : 0);
    const u64 digits = (u64)(magnitude - (exponent_of(magnitude) - 1 << 23)) << (args.fraction_bits - 23);
    const i32 drop = LESSER(exponent_of(most) - exponent_of(magnitude), 63);
    const u64 rounded = digits + ((u64)1 << drop >> 1) >> drop;
    return bits & SIGN ? 0 - rounded : rounded;
}

DEVICE f64 from_fixed_point(const Arguments *arguments, u64 sum, u32 most) {
    if (most >= INFINITE) {
        const bool is_nan = most > INFINITE || ((u32)sum && sum >> 32);
        return __uint_as_float(is_nan ? ~SIGN : sum >> 32 ? SIGN | INFINITE : INFINITE);
    }
    return (f64)(i64)sum * __longlong_as_double((i64)(1023 + exponent_of(most) - 127 - args.fraction_bits) << 52);
}

DEVICE void fill(const Arguments *arguments, idx position) {
    idx outer = position;
    const idx inner = take_digit(outer, args.columns), source = take_digit(outer, args.rows);
    const idx element = (outer * args.extent + index_at(arguments, position)) * args.inner + inner;
    const Value value = source_at(arguments, position);
    if (!ADDS)
        atomicMax(tally(element), wide(source + 1, rank_of(value)));
    else if (!IS_FLOAT)
        atomicAdd(tally(element), (u64)value);
    else if (args.pass == 1)
        atomicMax(largest(element), __float_as_uint(value) & ~SIGN);
    else
        atomicAdd(tally(element), in_fixed_point(arguments, __float_as_uint(value), *largest(element)));
}

DEVICE void apply(const Arguments *arguments, idx element) {
    const u64 found = *tally(element);
    Value value = base_at(arguments, element);
    if (ADDS && IS_FLOAT) {
        if (*largest(element)) value = value + from_fixed_point(arguments, found, *largest(element));
    } else if (ADDS) {
        value = combine(value, (Value)found);
    } else if (found) {
        idx outer = element;
        const idx inner = take_digit(outer, args.columns);
        value = combine(value, source_at(arguments, (outer / args.extent * args.sources + (u32)found - 1) * args.inner + inner));
    }
    DESTINATION[element] = STORED(value);
}

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const bool fills = args.pass > 0 && args.pass < (ADDS && IS_FLOAT ? 3 : 2);
    await_earlier_kernels();
    for (idx i = (idx)blockIdx.x * THREADS + threadIdx.x; i < (fills ? args.positions : args.elements); i += (idx)gridDim.x * THREADS) {
        if (fills) {
            fill(arguments, i);
        } else if (args.pass > 0) {
            apply(arguments, i);
        } else {
            *tally(i) = 0;
            if (ADDS && IS_FLOAT) *largest(i) = 0;
        }
    }
}
