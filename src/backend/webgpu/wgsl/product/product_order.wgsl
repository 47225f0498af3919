// Where a GEMM's results go, if all its batches have the same sizes.

// A thread calls this before the other functions of its batch. It gives the batch's k.
fn enter_batch(batch: u32) -> u32 { return args.k; }

// The position of a row's first result, or NOWHERE.
fn row_position(batch: u32, row: u32) -> u32 {
    return select(NOWHERE, batch * args.batch_step + row * args.row_step, row < args.m);
}

fn batch_and_row(p: u32) -> vec2<u32> { return vec2(p / args.batch_step % args.batches, p / args.row_step % args.m); }
