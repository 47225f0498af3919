/* Runs the compiler's passes over one request, and logs the kernels that come out. */
#include "base/settings.h"
#include "base/text.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"

static void log_call(const kn_program *program, int number) {
    const kn_call *call = &program->calls[number];
    const kn_kernel *kernel = &program->kernels[call->kernel];
    kn_text text = {0};
    char description[sizeof((kn_kernel_profile){0}).kernel];
    kn_kernel_describe(kernel, description, sizeof description);
    kn_text_append(&text, "kernel %d", number);
    if (call->loop != KN_NO_LOOP)
        kn_text_append(&text, ", %lld times", (long long)kn_call_trips(program, call));
    kn_text_append(&text, ": %s, %d stores:", description, kernel->store_count);
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        if (instruction->level == KN_LEVEL_UNIFORM) continue;
        const bool is_strided = instruction->access >= 0 &&
                                !kn_access_is_identity(&kernel->accesses[instruction->access]);
        kn_text_append(&text, " %s%s", kn_op_name(instruction->op), is_strided ? "*" : "");
    }
    if (kn_column_sum_count(kernel))
        kn_text_append(&text, ", and %d column sums", kn_column_sum_count(kernel));
    kn_log_line(KN_LOG_DEBUG, "%s", kn_text_string(&text));
    kn_text_free(&text);
}

void kn_log_plan(const kn_request *request, const kn_target *target, const kn_plan *plan) {
    const kn_program *program = &plan->program;
    kn_log_line(KN_LOG_INFO, "new plan on %s: %zu nodes in %d kernels", target->name,
                request->nodes.count, program->call_count);
    for (int i = 0; i < program->call_count && kn_log_enabled(KN_LOG_DEBUG); i++)
        log_call(program, i);
}

static kn_status run_passes(kn_compiler *compiler) {
    /* Composites expand to many values; with buckets to spare, the table seldom has to grow. */
    compiler->bucket_count = 8 * compiler->request->nodes.count + 61;
    compiler->buckets = kn_alloc(compiler->bucket_count, sizeof(kn_value *));
    if (!compiler->buckets) return KN_ERROR_MEMORY;
    KN_TRY(kn_lower(compiler));
    KN_TRY(kn_choose_results(compiler));
    kn_mark_needed(compiler);
    KN_TRY(kn_join_claim_outputs(compiler));
    KN_TRY(kn_choose_fusion_roots(compiler));
    KN_TRY(kn_fuse(compiler));
    KN_TRY(kn_plan_memory(compiler));
    if (!kn_open_size_trace) {
        KN_TRY(kn_pack_slots(&compiler->needs, compiler->needs.elements.items,
                             &compiler->target->limits, compiler->plan));
        KN_TRY(kn_bind_ranges(compiler));
    }
    return kn_link(compiler);
}

static kn_status compile(kn_request *request, const kn_target *target, kn_plan *plan,
                         bool cuts_eagerly, kn_memory_needs *needs) {
    *plan = (kn_plan){0};
    kn_compiler compiler = {
        .request = request, .target = target, .plan = plan, .cuts_eagerly = cuts_eagerly};
    const kn_status status = run_passes(&compiler);
    kn_free_groups(&compiler);
    for (size_t i = 0; i < compiler.values.count; i++) {
        kn_value *value = compiler.values.items[i];
        kn_free(value->claimed);
        kn_free(value->writes.items);
        kn_free(value->reads.items);
        kn_free(value->readers.items);
        kn_free(value);
    }
    for (size_t i = 0; i < compiler.loops.count; i++) {
        kn_value_loop *loop = compiler.loops.items[i];
        kn_free((void *)loop->next_values.items);
        kn_free((void *)loop->roots.items);
        kn_free(loop);
    }
    if (needs)
        *needs = compiler.needs;
    else
        kn_memory_needs_free(&compiler.needs);
    kn_free_placed_kernels(&compiler.kernels);
    kn_free((void *)compiler.loops.items);
    kn_free(compiler.parameters.items);
    kn_free(compiler.values.items);
    kn_free(compiler.buckets);
    kn_free(compiler.of_node.items);
    kn_free(compiler.commits.items);
    kn_free(compiler.checks.items);
    return status;
}

kn_status kn_compile_symbolic(kn_request *request, const kn_target *target, kn_plan *plan,
                              kn_memory_needs *needs) {
    return compile(request, target, plan, false, needs);
}

kn_status kn_compile(kn_request *request, const kn_target *target, kn_plan *plan) {
    kn_status status = compile(request, target, plan, false, NULL);
    if (status == KN_ERROR_UNSUPPORTED) {
        kn_plan_free(plan);
        status = compile(request, target, plan, true, NULL);
    }
    if (status == KN_OK) kn_log_plan(request, target, plan);
    return status;
}
