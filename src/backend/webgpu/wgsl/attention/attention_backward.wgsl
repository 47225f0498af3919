// Attention's gradients, with the weights computed again from lse. So that each gradient has one
// writer, workgroups own queries in stage 0 and keys in stage 1. A query's mean is the weighted mean
// of its weights' gradients, which is dy . y; stage 0 leaves it in the workspace.

fn mean_address(query: u32) -> u32 { return (batch * args.heads + head) * args.q_lines + query; }

// A pair's weight after dropout, and the gradient of its product q . k.
fn differentiate(product: f32, of_weight: f32, query: u32, key: u32, lse: f32, mean: f32) -> vec2<f32> {
    let score = capped(product);
    let weight = weight_of(masked(score, query, key) - lse);
    var slope = float_of(args.scale);
    if HAS_SOFTCAP { slope *= 1.0 - (score / float_of(args.softcap)) * (score / float_of(args.softcap)); }
    return vec2(after_dropout(weight, query, key), weight * (after_dropout(of_weight, query, key) - mean) * slope);
}

fn lse_of(query: vec4<u32>) -> vec4<f32> {
    return vec4(lse_at(query.x, 0u), lse_at(query.y, 0u), lse_at(query.z, 0u), lse_at(query.w, 0u));
}

fn for_queries() {
    let query = min(own_lines, vec4(args.q_lines - 1u));
    var means = vec4(0.0);
    for (var column = lane.y; column < args.y_columns; column += LANES) {
        unroll r < 4 { means[r] = fma(dy_at(query[r], column), y_at(query[r], column), means[r]); }
    }
    means = across_lanes(means, false);
    unroll r < 4 { if lane.y == 0u && own_lines[r] < args.q_lines { workspace[mean_address(query[r])] = means[r]; } }
    let lse = lse_of(query);
    let keys = reach(args.before, args.after, args.k_lines);
    for (var first = keys.x; first < keys.y; first += TILE) {
        let key = first + lane.y + SPREAD;
        let products = q_by_k(first);
        var block = dy_by_v(first);
        unroll r < 4 {
            unroll c < 4 { block[r][c] = differentiate(products[r][c], block[r][c], own_lines[r], key[c], lse[r], means[r]).y; }
        }
        add_to_dq(block, first, keys.y);
    }
    store_dq();
}

fn for_keys() {
    let queries = reach(args.after, args.before, args.q_lines);
    for (head = key_head * args.group_heads; head < (key_head + 1u) * args.group_heads; head++) {
        for (var first = queries.x; first < queries.y; first += TILE) {
            let query = first + lane.y + SPREAD;
            var weights = k_by_q(first);
            var block = v_by_dy(first);
            let lse = lse_of(min(query, vec4(args.q_lines - 1u)));
            unroll c < 4 {
                let mean = workspace[mean_address(min(query[c], args.q_lines - 1u))];
                unroll r < 4 {
                    let pair = differentiate(weights[r][c], block[r][c], query[c], own_lines[r], lse[c], mean);
                    weights[r][c] = pair.x;
                    block[r][c] = select(0.0, pair.y, query[c] < args.q_lines);
                }
            }
            add_to_dv(weights, first, queries.y);
            add_to_dk(block, first, queries.y);
        }
    }
    store_dk();
    store_dv();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    if stage_of(id) == 0u {
        take_queries(group, thread);
        if batch < args.batches { for_queries(); }
        return;
    }
    let key_heads = args.heads / args.group_heads;
    let number = take_tile(group, thread, args.k_lines, false);
    batch = number / key_heads;
    key_head = number % key_heads;
    if batch < args.batches { for_keys(); }
}
