// What int64.wgsl gives an adapter that has 64-bit integers, for one that has none.

fn wide_product(a: u32, b: u32) -> wide {
    let low = (a & 0xFFFFu) * (b & 0xFFFFu);
    let first = (a >> 16u) * (b & 0xFFFFu) + (low >> 16u);
    let second = (a & 0xFFFFu) * (b >> 16u) + (first & 0xFFFFu);
    return wide(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}
