// What the host passes to the kernels of a recurrent layer, and the sizes that both sides use. The
// host includes this file too.

enum {
    RECURRENCE_WARPS = 8,
    TILE_SEQUENCES = 8, // that a block multiplies at a time: the columns of a fragment
    SLICE_BYTES = 64,   // of a row, that a warp multiplies at a time
    ARRIVAL_BYTES = 128 // between counters, so that each has a cache line
};

// Strides are in bytes. The rows of a weight are its sequences.
typedef struct sequence_tensor {
    char *data;
    int64_t direction_stride, sequence_stride, step_stride, column_stride;
} sequence_tensor;

typedef struct recurrence_arguments {
    sequence_tensor from_input, first_hidden, first_cell, weight, bias, is_real;
    sequence_tensor hiddens, sums, cells, d_hiddens, d_sums, d_cells;
    sequence_tensor d_from_hidden, d_first_hidden, d_other;
    // Both start as zeros.
    char *arrivals; // [directions][tiles]
    char *board;    // [2][directions][tiles][TILE_SEQUENCES] rows
    int directions, sequences, steps, width;
    int teams; // of each direction
    int has_padding;
} recurrence_arguments;
