/* Runs the compiler's passes over one request, and logs the kernels that come out. */
#include "base/settings.h"
#include "base/text.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"

static void log_kernel(const kn_kernel *kernel, int number) {
    kn_text text = {0};
    char description[sizeof((kn_kernel_profile){0}).kernel];
    kn_kernel_describe(kernel, description, sizeof description);
    kn_text_append(&text, "kernel %d: %s, %d stores:", number, description, kernel->store_count);
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *instruction = &kernel->instructions[i];
        if (instruction->level == KN_LEVEL_UNIFORM) continue;
        const bool is_strided = instruction->access >= 0 &&
                                !kn_access_is_identity(&kernel->accesses[instruction->access]);
        kn_text_append(&text, " %s%s", kn_op_name(instruction->op), is_strided ? "*" : "");
    }
    kn_log_line(KN_LOG_DEBUG, "%s", kn_text_string(&text));
    kn_text_free(&text);
}

static kn_status run_passes(kn_compiler *compiler) {
    /* Composites expand to many values; with buckets to spare, the table seldom has to grow. */
    compiler->bucket_count = 8 * compiler->request->nodes.count + 61;
    compiler->buckets = kn_alloc(compiler->bucket_count, sizeof(kn_value *));
    if (!compiler->buckets) return KN_ERROR_MEMORY;
    KN_TRY(kn_lower(compiler));
    KN_TRY(kn_choose_results(compiler));
    KN_TRY(kn_choose_fusion_roots(compiler));
    KN_TRY(kn_fuse(compiler));
    KN_TRY(kn_plan_memory(compiler));
    KN_TRY(kn_bind_ranges(compiler));
    kn_program *program = &compiler->plan->program;
    program->allows_tf32 = compiler->target->allows_tf32;
    program->parameter_count = compiler->graph_parameters + (int)compiler->plan->derived.count;
    kn_log_line(KN_LOG_INFO, "new plan on %s: %zu nodes in %d kernels", compiler->target->name,
                compiler->request->nodes.count, program->kernel_count);
    for (int i = 0; i < program->kernel_count && kn_log_enabled(KN_LOG_DEBUG); i++)
        log_kernel(&program->kernels[i], i);
    return KN_OK;
}

static kn_status compile(kn_request *request, const kn_target *target, kn_plan *plan,
                         bool cuts_eagerly) {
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
    for (size_t i = 0; i < compiler.kernel_buffers.count; i++)
        kn_free(compiler.kernel_buffers.items[i].items);
    kn_free(compiler.kernel_buffers.items);
    kn_free(compiler.values.items);
    kn_free(compiler.buckets);
    kn_free(compiler.of_node.items);
    kn_free(compiler.commits.items);
    kn_free(compiler.checks.items);
    return status;
}

kn_status kn_compile(kn_request *request, const kn_target *target, kn_plan *plan) {
    const kn_status status = compile(request, target, plan, false);
    if (status != KN_ERROR_UNSUPPORTED) return status;
    kn_plan_free(plan);
    return compile(request, target, plan, true);
}

void kn_free_kernels(kn_program *program) {
    for (int i = 0; i < program->kernel_count; i++) {
        const kn_kernel *kernel = &program->kernels[i];
        if (kernel->kind == KN_KERNEL_CLAIM) kn_free((void *)kernel->claim);
        kn_free(kernel->instructions);
        kn_free(kernel->accesses);
        kn_free(kernel->stores);
        kn_free(kernel->buffers);
    }
    kn_free(program->kernels);
}

void kn_plan_free(kn_plan *plan) {
    kn_free_kernels(&plan->program);
    kn_free(plan->program.slots);
    kn_free(plan->fresh_bytes.items);
    kn_free(plan->derived.items);
    kn_free(plan->results.items);
    kn_free(plan->relayouts.items);
    kn_free(plan->origins);
    kn_free(plan->commits);
    kn_free(plan->check_regions);
}
