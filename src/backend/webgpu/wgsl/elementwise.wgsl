// Runs the scalar program of an elementwise kernel or an epilogue at 1, 2 or 4 positions, ITEMS.
// Buffers may overlap for all that a compiler knows, so it would move no load above a store: all
// items are computed before any is stored, and then wait for memory together.
// Generated: Results, compute(p, product), store(p, results).

const NOWHERE = 0xFFFFFFFFu; // like any position past the last, it is skipped

fn finish_items(positions: vec4<u32>, products: vec4<f32>) {
    var results: array<Results, ITEMS>;
    unroll i < ITEMS { results[i] = compute(min(positions[i], args.count - 1u), products[i]); }
    unroll i < ITEMS { if positions[i] < args.count { store(positions[i], results[i]); } }
}

fn finish_four(positions: vec4<u32>, products: vec4<f32>) {
    var at = positions;
    var values = products;
    for (var done = 0u; done < 4u; done += ITEMS) {
        finish_items(at, values);
        if ITEMS == 4u { break; }
        at = select(at.zwxy, at.yzwx, ITEMS == 1u);
        values = select(values.zwxy, values.yzwx, ITEMS == 1u);
    }
}
