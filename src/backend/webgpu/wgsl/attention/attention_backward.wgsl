// Attention's gradients, with the weights computed again from lse. Stage 0 leaves each query's mean
// in the workspace: dy . y, which is the weighted mean of its weights' gradients. Then come rounds
// of args.round_heads key heads. So that each gradient has one writer, workgroups own keys in a
// round's first stage and queries in its second. If SAVES_PAIRS, the first leaves the gradients of
// the round's products q . k after the means, which spares the second two of its three GEMMs.

fn mean_address(query: u32) -> u32 { return (batch * args.heads + head) * args.q_lines + query; }

fn pair_address(query: u32, key: u32) -> u32 {
    let number = (batch * args.heads + head) % (args.round_heads * args.group_heads);
    return (args.batches * args.heads + number * args.k_lines + key) * args.q_lines + query;
}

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

fn save_means() {
    let query = min(own_lines, vec4(args.q_lines - 1u));
    var means = vec4(0.0);
    for (var column = lane.y; column < args.y_columns; column += LANES) {
        unroll r < 4 { means[r] = fma(dy_at(query[r], column), y_at(query[r], column), means[r]); }
    }
    means = across_lanes(means, false);
    unroll r < 4 { if lane.y == 0u && own_lines[r] < args.q_lines { workspace[mean_address(query[r])] = means[r]; } }
}

fn pairs_of_queries(first: u32) -> mat4x4<f32> {
    let query = min(own_lines, vec4(args.q_lines - 1u));
    let key = first + lane.y + SPREAD;
    var block: mat4x4<f32>;
    if SAVES_PAIRS {
        unroll r < 4 {
            unroll c < 4 {
                let saved = workspace[pair_address(query[r], min(key[c], args.k_lines - 1u))];
                block[r][c] = select(0.0, saved, sees(own_lines[r], key[c]));
            }
        }
        return block;
    }
    let products = q_by_k(first);
    block = dy_by_v(first);
    let lse = lse_of(query);
    unroll r < 4 {
        let mean = workspace[mean_address(query[r])];
        unroll c < 4 { block[r][c] = differentiate(products[r][c], block[r][c], own_lines[r], key[c], lse[r], mean).y; }
    }
    return block;
}

fn for_queries() {
    let keys = reach(args.before, args.after, args.k_lines);
    for (var first = keys.x; first < keys.y; first += TILE) { add_to_dq(pairs_of_queries(first), first, keys.y); }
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
                    if SAVES_PAIRS && sees(query[c], own_lines[r]) { workspace[pair_address(query[c], own_lines[r])] = pair.y; }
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
    let stage = stage_of(id);
    if stage == 0u {
        take_head(take_queries(group, thread));
        if batch < args.batches { save_means(); }
        return;
    }
    let owns_keys = stage % 2u == 1u;
    var number: u32; // of the head in the round
    if owns_keys {
        number = take_tile(group, thread, args.k_lines, false) * args.group_heads;
    } else {
        number = take_queries(group, thread);
    }
    let heads = args.round_heads * args.group_heads;
    take_head((stage - 1u) / 2u * heads + number);
    if number >= heads || batch >= args.batches { return; }
    if owns_keys { for_keys(); } else { for_queries(); }
}
