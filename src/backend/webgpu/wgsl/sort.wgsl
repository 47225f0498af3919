// A stable argsort of each row, as a merge sort of keys with their positions. Stage 0 sorts tiles in
// workgroup memory; a row takes args.span slots, so short ones share a tile. Each later stage merges
// args.ways sorted runs into one, between the two halves of the workspace. No run keeps more items
// than are wanted, so top-k soon has little left to merge.
// Generated: Key, key_at(row, position), set_order(row, rank, position).

struct Item { key: Key, position: u32 }

var<workgroup> tile: array<Item, TILE>;

fn precedes(a: Item, b: Item) -> bool { return (a.key < b.key) | ((a.key == b.key) & (a.position < b.position)); }

// Keys rise as their values do. NaN is largest, and the two zeros are equal.
fn float_key(x: f32) -> u32 {
    return select(select(bits_of(x) | SIGN, ~bits_of(x), is_negative(x)), 0xFFFFFFFFu, is_nan(x));
}

fn item_in(slot: u32) -> Item {
    let row = slot / args.span;
    let position = slot % args.span;
    let key = key_at(min(row, args.rows - 1u), min(position, args.extent - 1u));
    return Item(select(~Key(0), select(key, ~key, args.descends != 0u), position < args.extent), position);
}

// `start` is where the item's run begins in its row of the workspace.
fn keep(stage: u32, row: u32, start: u32, rank: u32, item: Item) {
    if row >= args.rows || rank >= args.wanted || item.position >= args.extent { return; }
    if stage == args.last_stage {
        set_order(row, rank, item.position);
    } else {
        workspace[(stage % 2u * args.rows + row) * args.pitch + start + rank] = item;
    }
}

// A bitonic network, in which the first step of each merge compares mirrored places.
fn sort_tile(group: u32, thread: u32) {
    for (var i = thread; i < TILE; i += THREADS) { tile[i] = item_in(group * TILE + i); }
    for (var size = 2u; size <= min(args.span, TILE); size *= 2u) {
        for (var distance = size / 2u; distance > 0u; distance /= 2u) {
            workgroupBarrier();
            unroll pair < PAIRS {
                let number = thread + pair * THREADS;
                let low = 2u * number - (number & (distance - 1u));
                let high = low ^ select(distance, size - 1u, 2u * distance == size);
                let a = tile[low];
                let b = tile[high];
                if precedes(b, a) {
                    tile[low] = b;
                    tile[high] = a;
                }
            }
        }
    }
    workgroupBarrier();
    for (var i = thread; i < TILE; i += THREADS) {
        let slot = group * TILE + i;
        let at = slot % args.span;
        keep(0u, slot / args.span, at / TILE * min(TILE, args.wanted), at % TILE, tile[i]);
    }
}

fn count_preceding(item: Item, first: u32, count: u32) -> u32 {
    var low = 0u;
    var high = count;
    while low < high {
        let middle = (low + high) / 2u;
        if precedes(workspace[first + middle], item) { low = middle + 1u; } else { high = middle; }
    }
    return low;
}

// A thread finds one item's rank among the runs that are merged with its own.
fn merge(stage: u32, number: u32) {
    let covered = TILE << ((stage - 1u) * firstLeadingBit(args.ways)); // of the row, by each run
    let length = min(covered, args.wanted);
    let runs = (args.extent - 1u) / covered + 1u;
    let row = number / length / runs;
    let run = number / length % runs;
    var rank = number % length;
    if row >= args.rows || rank >= args.extent - run * covered { return; }
    let first = ((stage - 1u) % 2u * args.rows + row) * args.pitch;
    let item = workspace[first + run * length + rank];
    let merged = run / args.ways;
    for (var other = merged * args.ways; other < min((merged + 1u) * args.ways, runs); other++) {
        if other != run { rank += count_preceding(item, first + other * length, min(length, args.extent - other * covered)); }
    }
    keep(stage, row, merged * min(length * args.ways, args.wanted), rank, item);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>,
        @builtin(local_invocation_index) thread: u32) {
    let group = group_number(id, grid);
    if stage_of(id) == 0u { sort_tile(group, thread); } else { merge(stage_of(id), group * THREADS + thread); }
}
