/* All sizes run first with the plan cache, and then with the cache emptied before each instruction.
 */
#include "random/other_sizes.h"

#include "random/resize.h"
#include "support/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void count_ops(const program *p, size_verdict *result) {
    for (const instruction *in = p->instructions; in < p->instructions + p->count; in++) {
        result->ops += in->statement == DO_OP;
        result->removed_ops += in->statement == DO_OP && in->is_removed;
    }
}

static bool matches_fresh_compiles(const program *p, const run_record *cached, verdict *result) {
    run_record fresh = {.compiles_afresh = true};
    if (!check_run(p, 0, &fresh, result)) return false;
    assert_int_equal(fresh.instances, 0);
    for (int index = 0; index < p->count; index++) {
        if (cached->read_hashes[index] == fresh.read_hashes[index]) continue;
        result->instruction = index;
        snprintf(result->message, sizeof result->message,
                 "t%d: the bits differ from those of a fresh compile", index);
        return false;
    }
    return true;
}

static bool blame(const program *resized, resizing change, size_verdict *result) {
    char *message = result->runs.message;
    const size_t length = strlen(message);
    snprintf(message + length, sizeof result->runs.message - length,
             ", with %" PRId64 " for %" PRId64 " and %" PRId64 " for %" PRId64, change.to[0],
             change.from[0], change.to[1], change.from[1]);
    result->failed = allocate(1, sizeof *result->failed);
    *result->failed = *resized;
    return false;
}

bool check_other_sizes(const program *p, uint64_t seed, size_verdict *result) {
    resizing changes[RESIZINGS];
    result->failed = NULL;
    if (!choose_resizings(p, seed, changes)) return true;
    program *resized = allocate(RESIZINGS, sizeof *resized);
    run_record *records = allocate(RESIZINGS, sizeof *records);
    for (int i = 0; i < RESIZINGS; i++) {
        resize_program(p, changes[i], &resized[i]);
        count_ops(&resized[i], result);
    }
    /* So that no other program's templates decide what a seed does. */
    assert_ok(kn_device_trim((kn_device){0}));
    bool agrees =
        check_run(p, 0, &(run_record){0}, &result->runs) || blame(p, (resizing){{0}, {0}}, result);
    for (int i = 0; agrees && i < RESIZINGS; i++) {
        agrees = check_run(&resized[i], 0, &records[i], &result->runs) ||
                 blame(&resized[i], changes[i], result);
        result->plans += records[i].plans;
        result->instances += records[i].instances;
    }
    for (int i = 0; agrees && i < RESIZINGS; i++) {
        agrees = matches_fresh_compiles(&resized[i], &records[i], &result->runs) ||
                 blame(&resized[i], changes[i], result);
    }
    free(resized);
    free(records);
    return agrees;
}
