// Attention's forward pass, with an online softmax: each query's sums are scaled down whenever a
// tile of keys raises its largest score.

fn scale_sums(factors: vec4<f32>) {
    unroll block < VALUE_BLOCKS { unroll r < 4 { y_sums[block][r] *= factors[r]; } }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    take_head(take_queries(group_number(id, grid), thread));
    if batch >= args.batches { return; }
    let keys = reach(args.before, args.after, args.k_lines);
    var largest = vec4(-0x1.fffffep127); // finite, so that no -inf is taken from another
    var totals = vec4(0.0);              // of this thread's keys
    for (var first = keys.x; first < keys.y; first += TILE) {
        let key = first + lane.y + SPREAD;
        var block = q_by_k(first);
        var raised = largest;
        unroll r < 4 {
            unroll c < 4 {
                block[r][c] = masked(capped(block[r][c]), own_lines[r], key[c]);
                raised[r] = max(raised[r], block[r][c]);
            }
        }
        raised = across_lanes(raised, true);
        var factors: vec4<f32>;
        unroll r < 4 {
            factors[r] = weight_of(largest[r] - raised[r]);
            totals[r] *= factors[r];
            unroll c < 4 {
                let weight = weight_of(block[r][c] - raised[r]);
                totals[r] += weight;
                block[r][c] = after_dropout(weight, own_lines[r], key[c]);
            }
        }
        largest = raised;
        scale_sums(factors);
        add_to_y(block, first, keys.y);
    }
    totals = across_lanes(totals, false);
    var shares: vec4<f32>;
    unroll r < 4 {
        let sees_any = is_true_f32(totals[r]);
        shares[r] = select(0.0, quotient(1.0, totals[r]), sees_any);
        if lane.y == 0u && own_lines[r] < args.q_lines {
            set_lse(own_lines[r], 0u, select(infinity(), largest[r] + log_f32(totals[r]), sees_any));
        }
    }
    scale_sums(shares);
    store_y();
}
