/* The order in which fusion roots run: that of the program, but with each loop in one piece, after
 * all that it reads, and with the assigns last. */
#include "compile/passes.h"

static bool schedule_loop(kn_value_loop *loop, kn_value_list *schedule);

/* `within` is the loop that is being scheduled, or NULL. Nearly all that a root reads is scheduled
 * before it, so this recurses little. */
static bool schedule_root(kn_value *root, const kn_value_loop *within, kn_value_list *schedule) {
    if (!root->is_root || root->is_scheduled) return true;
    if (root->loop != within) return schedule_loop(kn_loop_inside(within, root->loop), schedule);
    root->is_scheduled = true;
    for (size_t i = 0; i < root->reads.count; i++) {
        if (!schedule_root(root->reads.items[i], within, schedule)) return false;
    }
    return kn_value_list_push(schedule, root);
}

static bool is_inside(const kn_value *value, const kn_value_loop *loop) {
    return kn_loop_inside(loop->parent, value->loop) == loop;
}

static bool schedule_loop(kn_value_loop *loop, kn_value_list *schedule) {
    const kn_value_list *roots = &loop->roots;
    for (size_t i = 0; i < roots->count; i++) {
        const kn_value_list *reads = &roots->items[i]->reads;
        for (size_t j = 0; j < reads->count; j++) {
            if (!is_inside(reads->items[j], loop) &&
                !schedule_root(reads->items[j], loop->parent, schedule))
                return false;
        }
    }
    for (size_t i = 0; i < roots->count; i++) {
        if (roots->items[i]->loop == loop && !schedule_root(roots->items[i], loop, schedule))
            return false;
    }
    return true;
}

bool kn_schedule_roots(const kn_compiler *compiler, kn_value_list *schedule) {
    const kn_value_list *values = &compiler->values;
    for (size_t i = 0; compiler->loops.count && i < values->count; i++) {
        kn_value *root = values->items[i];
        for (kn_value_loop *loop = root->loop; loop && root->is_root; loop = loop->parent) {
            if (!kn_value_list_push(&loop->roots, root)) return false;
        }
    }
    /* A loop comes in when the first of its results is due. */
    for (int late = 0; late < 2; late++) {
        for (size_t i = 0; i < values->count; i++) {
            kn_value *root = values->items[i];
            if (!root->loop && root->is_late == late && !schedule_root(root, NULL, schedule))
                return false;
        }
    }
    return true;
}

void kn_measure_loops(const kn_compiler *compiler) {
    for (size_t i = 0; i < compiler->loops.count; i++) {
        kn_value_loop *loop = compiler->loops.items[i];
        loop->first_call = loop->end_call = 0;
    }
    for (int i = 0; i < (int)compiler->kernels.count; i++) {
        for (kn_value_loop *loop = compiler->kernels.items[i].loop; loop; loop = loop->parent) {
            if (!loop->end_call) loop->first_call = i;
            loop->end_call = i + 1;
        }
    }
}
