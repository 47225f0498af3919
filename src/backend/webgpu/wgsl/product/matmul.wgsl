// The GEMM operands of a matmul: matrices with any strides. Generated: a_batch(batch),
// b_batch(batch).

fn a_is_deep() -> bool { return args.a_is_deep != 0u; }
fn a_line(batch: u32, row: u32) -> Half { return Half(a_batch(batch) + row * args.a_line_stride, 0u, 0u, 0u); }
fn a_depth(k: u32) -> Half { return Half(k * args.a_depth_stride, 0u, 0u, 0u); }
fn a_load(line: Half, depth: Half) -> f32 { return read_a(line.x + depth.x); }

fn b_is_deep() -> bool { return args.b_is_deep != 0u; }
fn b_line(batch: u32, column: u32) -> Half { return Half(b_batch(batch) + column * args.b_line_stride, 0u, 0u, 0u); }
fn b_depth(k: u32) -> Half { return Half(k * args.b_depth_stride, 0u, 0u, 0u); }
fn b_load(line: Half, depth: Half) -> f32 { return read_b(line.x + depth.x); }
