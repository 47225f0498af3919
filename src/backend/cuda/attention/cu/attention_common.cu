// What all attention kernels share: how tensors are addressed and work is divided, and the cap and
// the masks of a tile of scores. A warp owns STRIPS strips of 16 rows of one side (queries or
// keys), and meets the other side STEP rows at a time.

#define IS_NARROW (FORMAT == FORMAT_F16 || FORMAT == FORMAT_BF16)
#define ELEMENT_BYTES (IS_NARROW ? 2 : 4)
#define WARP_ROWS (16 * STRIPS)
#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)

// Of a fragment [16, 8], a lane holds four elements: element i is at this row and column.
#define FRAGMENT_ROW(i) ((LANE >> 2) + 8 * ((i) >> 1))
#define FRAGMENT_COLUMN(i) (2 * (LANE & 3) + ((i)&1))

// One head of a tensor.
typedef struct matrix {
    char *data;
    int64_t row_stride, column_stride;
    int rows, columns;
} matrix;

DEVICE matrix matrix_of(attention_tensor tensor, int batch, int head, int rows, int columns) {
    const int64_t offset = batch * tensor.batch_stride + head * tensor.head_stride;
    const matrix result = {tensor.data + offset, tensor.row_stride, tensor.column_stride, rows,
                           columns};
    return result;
}

DEVICE char *element_at(matrix m, int row, int column) {
    return m.data + row * m.row_stride + column * m.column_stride;
}

DEVICE float read_element(const char *address) {
    return IS_NARROW ? widen(*(const unsigned short *)address) : *(const float *)address;
}

// The rows of the other side from `first` to before `end`.
typedef struct span {
    int first, end;
} span;

// What `count` rows from `row` on meet, if each reaches so far back and ahead. It starts at a whole
// step.
DEVICE span span_of(int row, int count, int back, int ahead, int length) {
    const span result = {max(row - back, 0) / STEP * STEP, min(row + count + ahead, length)};
    return result;
}

// A block's share of the work.
typedef struct assignment {
    int batch, head, tile;
} assignment;

// Heads go in sections whose tensors stay in the L2 cache. Within a section low tiles start first,
// so a kernel gives its longest work the lowest number.
DEVICE assignment assignment_of(int number, int batches, int heads, int tiles, int section_heads) {
    const int first = number / (section_heads * tiles) * section_heads;
    const int count = min(section_heads, batches * heads - first), within = number - first * tiles;
    const int head = first + within % count;
    const assignment result = {head / heads, head % heads, within / count};
    return result;
}

#define LOG2_E 1.4426950408889634F

// Scores are kept in base 2, for exp2, which saves a multiplication. A bias may be near the lowest
// float, where that would overflow, so with one they are kept as they are.
#define SCORE_UNIT (HAS_BIAS ? 1.0F : LOG2_E)

// Over a warp's strips, the fragments across `columns`, and a lane's elements of each.
#define FOR(index, count) UNROLL for (int(index) = 0; (index) < (count); (index)++)
#define FOR_EACH(s, j, i, columns) FOR(s, STRIPS) FOR(j, (columns) / 8) FOR(i, 4)

DEVICE float score_exp(float score) {
    return power_of_two(HAS_BIAS ? score * LOG2_E : score);
}

// Over the four lanes that share a row.
DEVICE float row_sum(float value) {
    value += from_lane(value, LANE ^ 1);
    return value + from_lane(value, LANE ^ 2);
}

DEVICE float row_max(float value) {
    value = fmaxf(value, from_lane(value, LANE ^ 1));
    return fmaxf(value, from_lane(value, LANE ^ 2));
}

// With a softcap, replaces each product by its capped score as a fraction of the cap. Returns what
// is left to scale by.
DEVICE float cap_products(float products[STRIPS][STEP / 8][4], float scale, float softcap) {
    if (!HAS_SOFTCAP) return scale;
    const float factor = scale / softcap;
    FOR_EACH(s, j, i, STEP) products[s][j][i] = hyperbolic_tangent(products[s][j][i] * factor);
    return softcap;
}

// The derivative of the cap, given what cap_products left.
DEVICE float cap_slope(float capped) {
    return HAS_SOFTCAP ? fmaf(-capped, capped, 1) : 1;
}

// Whether dropout leaves the weights of one query, a bit for each key from `key` to the end of its
// word.
DEVICE unsigned kept_bits(matrix kept, int query, int key) {
    if (!HAS_DROPOUT) return ~0U;
    const char *word = element_at(kept, min(query, kept.rows - 1), min(key, kept.columns - 1) >> 5);
    return *(const unsigned *)word >> (key & 31);
}

// A lane's elements of a row come in pairs, eight columns apart. This has a bit for each of the
// first 32 that is less than so many columns after the first.
DEVICE unsigned elements_before(int columns) {
    const int count = 2 * (columns >> 3) + min(columns & 7, 2);
    return count >= 32 ? ~0U : ~(~0U << max(count, 0));
}

// Overwrites the scores of the columns that are past `length`, or out of a row's reach.
DEVICE void hide_columns(float scores[STRIPS][STEP / 8][4], float hidden, int first_row,
                         int first_column, int back, int ahead, int length) {
    if (first_column + STEP <= min(length, first_row + ahead + 1) &&
        first_column >= first_row + WARP_ROWS - 1 - back)
        return;
    FOR(s, STRIPS) FOR(half, 2) FOR(j, STEP / 8) {
        const int row = first_row + 16 * s + FRAGMENT_ROW(2 * half);
        const int origin = first_column + j / 16 * 128 + FRAGMENT_COLUMN(0);
        const unsigned seen = elements_before(min(length, row + ahead + 1) - origin) &
                              ~elements_before(row - back - origin);
        FOR(i, 2) if (!(seen & 1U << (j % 16 * 2 + i))) scores[s][j][2 * half + i] = hidden;
    }
}
