// The partial results of a split reduction, as [reduction][chunk][output] in the workspace.

fn load_part(lane: Lane, number: u32, chunk: u32) -> wide {
    return workspace[(number * args.chunks + chunk) * args.outputs + lane.output];
}

fn save_part(lane: Lane, number: u32, value: wide) {
    workspace[(number * args.chunks + lane.chunk) * args.outputs + lane.output] = value;
}
