// What the host passes to Hopper's attention kernels. The host includes this file too.

// A CUtensorMap.
typedef struct __attribute__((aligned(64))) tensor_map {
    char bytes[128];
} tensor_map;

// What the query gradient's kernel leaves for the key gradient's, as in row_statistics.
typedef struct eight_statistics {
    float lse[8], overlap[8], factor[8];
} eight_statistics;

#define STATISTICS_MARGIN 128 // no step of queries is longer

typedef struct hopper_arguments {
    tensor_map own[2], streamed[2], y;
    attention_arguments common;
    unsigned *counter; // of the tasks that were taken; 0 before and after
    int tasks, tiles;  // the latter of one head
    int section_heads;
    int padding; // rows before the first, so that the tile that lacks some is the cheapest
} hopper_arguments;
