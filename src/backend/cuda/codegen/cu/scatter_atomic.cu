// Scatter of single elements, which are too many to search and too small to repay a sort. It uses
// only integer atomics, whose result does not depend on their order, so runs repeat bit for bit.
// Each element of the destination has a tally. The passes clear it, fill it and apply it.
//
// To overwrite or take an extreme, the tally is the largest of the sources' ranks and numbers. Floats are
// added in fixed point, with `fraction_bits` below a scale that a sample of the sources suggests. The
// outliers, which that cannot hold exactly, have a tally of their own. One pass finds the largest of them
// for each element, as its scale, and the next adds them.

#define INFINITE 0x7F800000u
#define SIGN 0x80000000u
#define HEADROOM 3 // binades between the sample and the scale
#define AT_ONCE 4  // positions of a thread
#define tally(element) ((u64 *)args.workspace + (element))
#define outliers(element) (tally(args.elements) + (element))
#define largest(element) ((u32 *)outliers(args.elements) + (element))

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

// The same in every warp.
DEVICE u32 sampled_scale(const Arguments *arguments) {
    u32 most = __float_as_uint(source_at(arguments, args.positions / 32 * (threadIdx.x % 32))) & ~SIGN;
    if (most >= INFINITE) most = 0;
    EACH(level, 5) {
        const u32 other = __shfl_xor_sync(WHOLE_WARP, most, 1 << level);
        most = GREATER(most, other);
    }
    return LESSER(most + (HEADROOM << 23), INFINITE - 1);
}

DEVICE idx element_of(const Arguments *arguments, idx position) {
    idx outer = position;
    const idx inner = take_digit(outer, args.columns);
    return (divide(outer, args.rows) * args.extent + index_at(arguments, position)) * args.inner + inner;
}

DEVICE bool is_outlier(const Arguments *arguments, u32 bits, u32 scale) {
    return (bits & ~SIGN) && (u32)(exponent_of(scale) - exponent_of(bits & ~SIGN)) > args.fraction_bits - 23;
}

DEVICE void fill(const Arguments *arguments, idx position, idx element, Value value, u32 scale) {
    const u32 bits = __float_as_uint(value);
    if (!ADDS) {
        idx rest = divide(position, args.columns);
        const idx source = take_digit(rest, args.rows);
        atomicMax(tally(element), wide(source + 1, rank_of(value)));
    } else if (!IS_FLOAT) {
        atomicAdd(tally(element), (u64)value);
    } else if (is_outlier(arguments, bits, scale)) {
        atomicMax(largest(element), bits & ~SIGN);
        *outliers(element) = 0;
    } else if (bits & ~SIGN) {
        atomicAdd(tally(element), in_fixed_point(arguments, bits, scale));
    }
}

DEVICE void add_outlier(const Arguments *arguments, idx position, u32 bits) {
    const idx element = element_of(arguments, position);
    atomicAdd(outliers(element), in_fixed_point(arguments, bits, *largest(element)));
}

DEVICE Value applied(const Arguments *arguments, idx element, u32 scale) {
    const u64 found = *tally(element);
    const Value value = base_at(arguments, element);
    if (ADDS && IS_FLOAT) {
        const u32 most = *largest(element);
        const f64 rest = most ? from_fixed_point(arguments, *outliers(element), most) : 0;
        const Value sum = value + (from_fixed_point(arguments, found, scale) + rest);
        return found || most ? sum : value;
    }
    if (ADDS) return combine(value, (Value)found);
    if (!found) return value;
    idx outer = element;
    const idx inner = take_digit(outer, args.columns);
    return combine(value, source_at(arguments, (outer / args.extent * args.sources + (u32)found - 1) * args.inner + inner));
}

// A thread reads for AT_ONCE items before it writes for any.
#define WALK(count) ROLLED for (idx first = (idx)blockIdx.x * THREADS + threadIdx.x; first < (count); first += AT_ONCE * step)
#define EACH_ITEM(count) EACH(i, AT_ONCE) if (first + i * step < (count))
#define ITEM (first + i * step)

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const idx step = (idx)gridDim.x * THREADS;
    await_earlier_kernels();
    const u32 scale = ADDS && IS_FLOAT && args.pass > 0 ? sampled_scale(arguments) : 0;
    Value values[AT_ONCE];
    if (args.pass == 0) {
        WALK(args.elements) EACH_ITEM(args.elements) {
            *tally(ITEM) = 0;
            if (ADDS && IS_FLOAT) *largest(ITEM) = 0;
        }
    } else if (args.pass == 1) {
        WALK(args.positions) {
            idx elements[AT_ONCE];
            EACH_ITEM(args.positions) values[i] = source_at(arguments, ITEM), elements[i] = element_of(arguments, ITEM);
            EACH_ITEM(args.positions) fill(arguments, ITEM, elements[i], values[i], scale);
        }
    } else if (ADDS && IS_FLOAT && args.pass == 2) {
        WALK(args.positions) {
            EACH_ITEM(args.positions) values[i] = source_at(arguments, ITEM);
            EACH_ITEM(args.positions) if (is_outlier(arguments, __float_as_uint(values[i]), scale)) add_outlier(arguments, ITEM, __float_as_uint(values[i]));
        }
    } else {
        WALK(args.elements) {
            EACH_ITEM(args.elements) values[i] = applied(arguments, ITEM, scale);
            EACH_ITEM(args.elements) DESTINATION[ITEM] = STORED(values[i]);
        }
    }
}
