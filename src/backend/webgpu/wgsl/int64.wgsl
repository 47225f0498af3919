// Converts between 64-bit integers and pairs of words, on devices that have such integers.

fn pack_u64(value: u64) -> wide { return wide(u32(value), u32(value >> 32u)); }
fn pack_i64(value: i64) -> wide { return pack_u64(bitcast<u64>(value)); }
fn unpack_u64(words: wide) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }
fn unpack_i64(words: wide) -> i64 { return bitcast<i64>(unpack_u64(words)); }

fn wide_product(a: u32, b: u32) -> wide { return pack_u64(u64(a) * u64(b)); }
