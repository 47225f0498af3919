// The f32 math library of every shader. WGSL's own functions are imprecise, and undefined at
// infinities and NaN, so these work on finite numbers in a small range and pick the special results
// by testing bits.

const SIGN = 0x80000000u;
const INFINITE = 0x7F800000u;
const LN2 = 0.6931471805599453;
const LN2_HIGH = 0.693145751953125; // few enough bits that a product with an exponent is exact
const LN2_LOW = 1.4286068203094173e-6;
const PI = 3.141592653589793;

fn bits_of(x: f32) -> u32 { return bitcast<u32>(x); }
fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn magnitude(x: f32) -> u32 { return bits_of(x) & ~SIGN; }
fn infinity() -> f32 { return float_of(INFINITE); }
fn is_nan(x: f32) -> bool { return magnitude(x) > INFINITE; }
fn is_infinite(x: f32) -> bool { return magnitude(x) == INFINITE; }
fn is_finite(x: f32) -> bool { return magnitude(x) < INFINITE; }
fn has_sign(x: f32) -> bool { return bits_of(x) >= SIGN; }
fn is_negative(x: f32) -> bool { return bits_of(x) > SIGN; }
fn either_nan(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) > INFINITE; }
fn with_sign_of(x: f32, donor: f32) -> f32 { return float_of(magnitude(x) | (bits_of(donor) & SIGN)); }
fn nan_if(is_undefined: bool, x: f32) -> f32 { return float_of(select(bits_of(x), 0x7FC00000u, is_undefined)); }

fn is_true_f32(x: f32) -> bool { return magnitude(x) != 0u; }
fn neg_f32(x: f32) -> f32 { return float_of(bits_of(x) ^ SIGN); }
fn abs_f32(x: f32) -> f32 { return float_of(magnitude(x)); }
fn eq_f32(a: f32, b: f32) -> bool { return (a == b) & !either_nan(a, b); }
fn ne_f32(a: f32, b: f32) -> bool { return !eq_f32(a, b); }
fn lt_f32(a: f32, b: f32) -> bool { return (a < b) & !either_nan(a, b); }
fn le_f32(a: f32, b: f32) -> bool { return (a <= b) & !either_nan(a, b); }
fn max_f32(a: f32, b: f32) -> f32 { return nan_if(either_nan(a, b), max(a, b)); }
fn min_f32(a: f32, b: f32) -> f32 { return nan_if(either_nan(a, b), min(a, b)); }

// WGSL lets a compiler reassociate, so (a + b) - a may become b. It cannot see through an argument.
fn as_rounded(x: f32) -> f32 { return float_of(bits_of(x) ^ args.zero); }
fn add_f32(a: f32, b: f32) -> f32 { return as_rounded(a + b); }
fn mul_f32(a: f32, b: f32) -> f32 { return as_rounded(a * b); }

// A compiler may take x - x for 0 and x / x for 1, whatever x is.
fn sub_f32(a: f32, b: f32) -> f32 {
    return as_rounded(nan_if((bits_of(a) == bits_of(b)) & !is_finite(a), a - b));
}
fn div_f32(a: f32, b: f32) -> f32 {
    let has_no_ratio = (magnitude(a) == magnitude(b)) & (!is_finite(a) | !is_true_f32(a));
    return as_rounded(nan_if(has_no_ratio, quotient(a, b)));
}

// Hardware divides through a rough reciprocal. One correction makes exact quotients exact.
fn quotient(a: f32, b: f32) -> f32 {
    if !REFINES_ESTIMATES { return a / b; }
    let scale = select(1.0, 0.25, abs(b) > 0x1p125); // the reciprocal must not underflow
    let divisor = b * scale;
    let estimate = (a * scale) / divisor;
    let refined = estimate + fma(-estimate, divisor, a * scale) / divisor;
    return select(estimate, refined, is_finite(refined) & is_true_f32(estimate));
}

fn sqrt_f32(x: f32) -> f32 {
    var root = sqrt(x);
    if REFINES_ESTIMATES {
        let refined = root + 0.5 * fma(-root, root, x) / root;
        root = select(root, refined, is_finite(refined));
    }
    return nan_if(is_negative(x), select(root, x, !is_finite(x) | !is_true_f32(x)));
}

fn power_of_two(exponent: i32) -> f32 { return float_of(u32(exponent + 127) << 23u); }

// x * 2^exponent, for x near 1. The first half goes into the bits, where no compiler can merge it
// with the second into a factor that overflows.
fn scaled(x: f32, exponent: i32) -> f32 {
    let bounded = clamp(exponent, -200, 200);
    let first = bounded >> 1u;
    return float_of(bits_of(x) + (bitcast<u32>(first) << 23u)) * power_of_two(bounded - first);
}

// e^x = (1 + rest) * 2^exponent
struct Exponential { rest: f32, exponent: i32 }

fn exponential(x: f32) -> Exponential {
    let bounded = clamp(x, -200.0, 200.0);
    // Adding 1.5 * 2^23 rounds to a whole number in the low bits, faster than a conversion does.
    let shifted = as_rounded(fma(bounded, 1.0 / LN2, 0x1.8p23));
    let n = as_rounded(shifted - 0x1.8p23);
    // The first step is hidden, or the compiler merges the two products and loses the low bits.
    let r = fma(n, -LN2_LOW, as_rounded(fma(n, -LN2_HIGH, bounded)));
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    return Exponential(r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail)), bitcast<i32>(shifted) - 0x4B400000);
}

fn exp_f32(x: f32) -> f32 {
    let e = exponential(x);
    return nan_if(is_nan(x), scaled(1.0 + e.rest, e.exponent));
}

// For an exponent within 30 of 0.
fn small_expm1(e: Exponential) -> f32 {
    let unit = power_of_two(e.exponent);
    return select(e.rest * unit + (unit - 1.0), e.rest, e.exponent == 0);
}

fn expm1_f32(x: f32) -> f32 {
    let e = exponential(x);
    let near = with_sign_of(small_expm1(Exponential(e.rest, clamp(e.exponent, -30, 30))), x);
    return nan_if(is_nan(x), select(near, scaled(1.0 + e.rest, e.exponent), e.exponent > 30));
}

// A minimax polynomial below 0.6. Above it, the error of WGSL's own exp2 shrinks in the result.
fn tanh_f32(x: f32) -> f32 {
    let a = min(abs(x), 10.0);
    let z = a * a;
    let near = a + a * z * (-0.333325975 + z * (0.133131166 + z * (-0.0522118032 + z * 0.0156126268)));
    let far = 1.0 - 2.0 / (exp2(a * (2.0 / LN2)) + 1.0);
    return nan_if(is_nan(x), with_sign_of(select(far, near, a < 0.6), x));
}

fn sigmoid_f32(x: f32) -> f32 {
    let e = exp_f32(-abs(x));
    return nan_if(is_nan(x), select(1.0, e, has_sign(x)) / (1.0 + e));
}

// log(1 + f), for 1 + f between the roots of 1/2 and 2.
fn log_near_one(f: f32) -> f32 {
    let s = f / (2.0 + f);
    let z = s * s;
    return f - s * (f - z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0)))));
}

// log |x| = rest + exponent * log 2, for x that is finite and not zero.
struct Logarithm { rest: f32, exponent: f32 }

fn logarithm(x: f32) -> Logarithm {
    let is_subnormal = magnitude(x) < 0x00800000u;
    let bits = select(magnitude(x), bits_of(f32(magnitude(x))), is_subnormal);
    let exponent = (i32(bits) - 0x3F3504F3) >> 23u;
    let fraction = float_of(bits - (bitcast<u32>(exponent) << 23u));
    return Logarithm(log_near_one(fraction - 1.0), f32(exponent - select(0, 149, is_subnormal)));
}

fn log_f32(x: f32) -> f32 {
    let l = logarithm(x);
    let usual = fma(l.exponent, LN2_HIGH, fma(l.exponent, LN2_LOW, l.rest));
    return nan_if(is_negative(x), select(neg_f32(infinity()), select(x, usual, is_finite(x)), is_true_f32(x)));
}

fn log1p_f32(x: f32) -> f32 {
    let is_small = (x > -0.29) & (x < 0.41);
    return nan_if(is_nan(x), select(log_f32(1.0 + x), with_sign_of(log_near_one(x), x), is_small));
}

// Taylor's series below 1; above it, formula 7.1.26 of Abramowitz and Stegun.
fn erf_f32(x: f32) -> f32 {
    let a = min(abs(x), 5.0);
    let z = a * a;
    var series = 1.0 / 685440.0 - z * (1.0 / 6894720.0 - z * (1.0 / 76204800.0));
    series = 1.0 / 216.0 - z * (1.0 / 1320.0 - z * (1.0 / 9360.0 - z * (1.0 / 75600.0 - z * series)));
    series = 1.0 - z * (1.0 / 3.0 - z * (1.0 / 10.0 - z * (1.0 / 42.0 - z * series)));
    let t = 1.0 / (1.0 + 0.3275911 * a);
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let result = select(1.0 - tail * exp_f32(-z), 1.1283791670955126 * a * series, a < 1.0);
    return nan_if(is_nan(x), with_sign_of(result, x));
}

// For a whole exponent below 16, so that small powers are as exact as products.
fn small_power(x: f32, exponent: u32) -> f32 {
    let second = x * x;
    let fourth = second * second;
    let low = select(1.0, x, (exponent & 1u) != 0u) * select(1.0, second, (exponent & 2u) != 0u);
    return low * select(1.0, fourth, (exponent & 4u) != 0u) * select(1.0, fourth * fourth, (exponent & 8u) != 0u);
}

// |x|^y, for y that is not zero.
fn positive_power(x: f32, y: f32) -> f32 {
    let l = logarithm(x);
    // The product of y and the exponent is split so that its fraction keeps every bit.
    let y_high = float_of(bits_of(y) & 0xFFFFF000u);
    let whole = round(y_high * l.exponent);
    let fraction = fma(y - y_high, l.exponent, fma(y_high, l.exponent, -whole));
    let e = exponential(fraction * LN2 + y * l.rest);
    let usual = scaled(1.0 + e.rest, e.exponent + i32(clamp(whole, -1000.0, 1000.0)));
    let is_extreme = !is_finite(x) | !is_finite(y) | !is_true_f32(x) | (abs(y * (l.exponent * LN2 + l.rest)) > 110.0);
    let grows = (magnitude(x) > 0x3F800000u) != has_sign(y);
    return select(select(usual, select(0.0, infinity(), grows), is_extreme), 1.0, magnitude(x) == 0x3F800000u);
}

fn pow_f32(x: f32, y: f32) -> f32 {
    let is_whole = is_infinite(y) | (floor(y) == y);
    let is_odd = is_whole & is_finite(y) & (floor(y * 0.5) != y * 0.5);
    var result: f32;
    if is_whole & (abs(y) < 16.0) {
        result = small_power(abs_f32(x), u32(abs(y)));
        result = select(result, div_f32(1.0, result), is_negative(y));
    } else {
        result = positive_power(x, y);
    }
    result = select(result, with_sign_of(result, x), is_odd);
    let is_undefined = either_nan(x, y) | (is_negative(x) & is_finite(x) & !is_whole);
    return select(nan_if(is_undefined, result), 1.0, !is_true_f32(y) | (bits_of(x) == 0x3F800000u));
}

// |x| = significand(x) * 2^(biased_exponent(x) - 150)
fn biased_exponent(x: f32) -> u32 { return max(magnitude(x) >> 23u, 1u); }
fn significand(x: f32) -> u32 { return magnitude(x) - ((biased_exponent(x) - 1u) << 23u); }

// Long division of the significands, which is exact.
fn fmod_f32(a: f32, b: f32) -> f32 {
    let divisor = max(significand(b), 1u);
    var rest = significand(a) % divisor;
    for (var places = i32(biased_exponent(a)) - i32(biased_exponent(b)); places > 0; places -= 8) {
        rest = (rest << u32(min(places, 8))) % divisor;
    }
    let result = select(scaled(f32(rest), i32(biased_exponent(b)) - 150), 0.0, rest == 0u);
    let is_undefined = !is_finite(a) | is_nan(b) | !is_true_f32(b);
    return nan_if(is_undefined, select(with_sign_of(result, a), a, magnitude(a) < magnitude(b)));
}

// sin(|x| + quarter_turns * pi / 2). The angle is reduced in fixed point with the 96 bits of 2 / pi
// that matter at x's exponent, so large angles are as accurate as small ones.
fn sine(x: f32, quarter_turns: u32) -> f32 {
    let digits = array(0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu);
    let start = max(biased_exponent(x), 120u) - 120u;
    let word = start >> 5u;
    let upper = vec3(digits[word], digits[word + 1u], digits[word + 2u]);
    let lower = vec3(upper.yz, digits[word + 3u]);
    let window = (upper << vec3(start & 31u)) | ((lower >> vec3(1u)) >> vec3(31u - (start & 31u)));
    let turns = wide_add(wide_scale(window.yx, significand(x)), wide(wide_product(window.z, significand(x)).y, 0u));
    let nearest = (turns.y + 0x20000000u) >> 30u;
    let offset = f32(bitcast<i32>(turns.y - (nearest << 30u))) + f32(turns.x) * 0x1p-32;

    let is_small = abs(x) < PI / 4.0;
    let r = select(offset * (PI * 0x1p-31), abs(x), is_small);
    let quadrant = select(nearest, 0u, is_small) + quarter_turns;
    let z = r * r;
    let odd = r - r * z * (1.0 / 6.0 - z * (1.0 / 120.0 - z * (1.0 / 5040.0 - z * (1.0 / 362880.0))));
    let even = 1.0 - z * (0.5 - z * (1.0 / 24.0 - z * (1.0 / 720.0 - z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)))));
    let result = select(odd, even, (quadrant & 1u) != 0u);
    return nan_if(!is_finite(x), select(result, neg_f32(result), (quadrant & 2u) != 0u));
}

fn sin_f32(x: f32) -> f32 { return float_of(bits_of(sine(x, 0u)) ^ (bits_of(x) & SIGN)); }
fn cos_f32(x: f32) -> f32 { return sine(x, 1u); }

fn atan2_f32(y: f32, x: f32) -> f32 {
    let smaller = float_of(min(magnitude(x), magnitude(y)));
    let larger = float_of(max(magnitude(x), magnitude(y)));
    let ratio = select(0.0, select(div_f32(smaller, larger), 1.0, is_infinite(smaller)), is_true_f32(smaller));
    let is_steep = ratio > 0.41421356;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_steep);
    let z = t * t;
    let tail = 1.0 / 9.0 - z * (1.0 / 11.0 - z * (1.0 / 13.0 - z * (1.0 / 15.0 - z * (1.0 / 17.0))));
    var angle = t - t * z * (1.0 / 3.0 - z * (1.0 / 5.0 - z * (1.0 / 7.0 - z * tail)));
    angle = select(angle, angle + PI / 4.0, is_steep);
    angle = select(angle, PI / 2.0 - angle, magnitude(y) > magnitude(x));
    angle = select(angle, PI - angle, has_sign(x));
    return nan_if(either_nan(x, y), with_sign_of(angle, y));
}

// Drops the low `count` bits, to nearest with ties to even.
fn rounded_bits(bits: u32, count: u32) -> u32 {
    return ((bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count) << count;
}

fn narrow_bf16(x: f32) -> f32 { return nan_if(is_nan(x), float_of(rounded_bits(bits_of(x), 16u))); }

fn narrow_f16(x: f32) -> f32 {
    let subnormal = bits_of(round(abs(x) * 0x1p24) * 0x1p-24);
    let finite = select(rounded_bits(magnitude(x), 13u), subnormal, magnitude(x) < 0x38800000u);
    return nan_if(is_nan(x), with_sign_of(float_of(select(finite, INFINITE, magnitude(x) >= 0x477FF000u)), x));
}
