/* The types that the interpreter shares with the micro-kernels. A vector program is a kernel's
 * instructions as a list of steps. Each step runs over a whole tile of positions and leaves its
 * result in a register, which is a piece of a thread's scratch. */
#ifndef KILN_BACKEND_CPU_STEP_H
#define KILN_BACKEND_CPU_STEP_H

#include "backend/cpu/access.h"

#define KN_TILE 512

/* Arithmetic runs over whole blocks of elements, so a tail takes the same path as the rest. A
 * uniform value is one block, which its users read again and again. */
#define KN_BLOCK 32

/* An instruction can need a conversion and two broadcasts besides its own step. */
#define KN_MAX_STEPS (4 * KN_MAX_INSTRUCTIONS + 3 * KN_MAX_STORES)
#define KN_MAX_OPERANDS 3

typedef struct kn_cpu_step kn_cpu_step;
typedef struct kn_cpu_frame kn_cpu_frame;
typedef struct kn_isa kn_isa;
typedef void kn_step_function(const kn_cpu_step *step, kn_cpu_frame *frame);

/* A fold is a reduction: it combines from[outer][row][column] over the rows, into
 * to[outer][column]. */
typedef struct kn_fold {
    int64_t outers, rows, columns;
    bool is_first; /* `to` holds nothing yet */
} kn_fold;

typedef void kn_fold_function(void *to, const void *from, const kn_fold *fold, kn_op combine);

/* The links of a chain (interpreter/chain.h). Op i of kn_isa.linkable has the four codes from
 * KN_FIRST_LINKED_OP + 4 i on, by where its operands are. A select has a second link for its last.
 */
enum { KN_LINK_LOAD, KN_LINK_STORE = 2, KN_LINK_PREFETCH, KN_LINK_END, KN_FIRST_LINKED_OP = 8 };
enum {
    KN_LINK_REPEATS = 1, /* its operand in memory is one block */
    KN_LINK_REVERSED = 2 /* the accumulator is the second operand */
};

#define KN_MAX_CHAIN 32 /* steps */
#define KN_LINKS_PER_STEP 6

typedef enum kn_link_role {
    KN_LINK_COMPUTES,
    KN_LINK_READS,
    KN_LINK_WRITES,
    KN_LINK_STREAMS
} kn_link_role;

typedef struct kn_planned_link {
    uint8_t code, role;
    int16_t value; /* what it reads, or the place in the chain of the step that it writes for */
    int16_t advance;
} kn_planned_link;

/* A link for one tile. Block b of its memory is at `at + b * advance`. */
typedef struct kn_link {
    char *at;
    int32_t advance, code;
} kn_link;

struct kn_cpu_step {
    kn_step_function *run;
    size_t home;                       /* the register's offset in the scratch */
    const kn_cpu_step *store;          /* if set, whole blocks go straight to its buffer */
    const kn_cpu_step *stream;         /* a load or store whose next tile this step prefetches */
    int16_t result;                    /* this and the operands index kn_cpu_frame.values */
    int16_t operands[KN_MAX_OPERANDS]; /* -1 after the last */
    int16_t advance[KN_MAX_OPERANDS];  /* bytes from block to block; 0 for a uniform operand */
    uint8_t size;                      /* bytes of an element; a bool is a 32-bit mask */
    bool may_alias;                    /* a load may point into its buffer and copy nothing */
    bool may_repeat;                   /* a broadcast value may stay one block, read repeatedly */
    bool is_identity;                  /* of a load or store: the address is the position */
    bool widens, stays_in_accumulator;
    uint8_t followers; /* with `links`: the later steps of the chain that it begins */
    const kn_planned_link *links;
    kn_level level;
    kn_op op;
    kn_dtype type, operand_type;
    int buffer;
    const kn_access *access;
    const kn_instruction *instruction;
    kn_fold_function *fold;
    /* Of a load that is buffered, because it is periodic or transposed: its period or its row, and
     * the elements that it keeps. A gather's period is its kn_gathered_run. */
    int64_t period, length;
};

/* Setup runs once in each thread, and the body for each tile. In a reduce kernel the reduced steps
 * form the finish, which runs when their sums are complete. */
typedef enum kn_cpu_phase {
    KN_CPU_SETUP,
    KN_CPU_BODY,
    KN_CPU_FINISH,
    KN_CPU_PHASE_COUNT
} kn_cpu_phase;

typedef struct kn_vector_program {
    const kn_kernel *kernel;
    const kn_isa *isa;
    kn_cpu_step *steps;
    int phase_start[KN_CPU_PHASE_COUNT + 1];
    int64_t tile;         /* the most positions that a phase can cover at once */
    int64_t grain;        /* tasks of fewer positions would repeat work */
    size_t scratch_bytes; /* for each thread */
    double cost;          /* rough cycles for each full position */
} kn_vector_program;

/* One thread's state while it runs a program. */
struct kn_cpu_frame {
    const kn_vector_program *program;
    char *const *buffers;
    const uint64_t *parameters;
    char *scratch;
    kn_position_run spans[3]; /* by kn_level */
    /* A GEMM's results, from the span's start; readable to the end of the last block. */
    char *product;
    kn_fold fold;
    int64_t fold_offset; /* elements into the reductions' registers */
    char *values[KN_MAX_STEPS];
    int8_t moves[KN_MAX_STEPS]; /* -1, or 0 for a value that in this tile is one block, repeated */
};

/* Bytes of an element in a register. */
static inline size_t kn_register_size(kn_dtype type) {
    return type == KN_I64 || type == KN_U64 || type == KN_F64 ? 8 : 4;
}

#endif
