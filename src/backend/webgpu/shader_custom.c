/* Wraps the WGSL of a user's custom op with the functions that kiln/custom.h promises it. */
#include "backend/webgpu/shader.h"
#include "kernel/custom.h"

#define ITEM_WORK 1024.0

bool kn_shader_claims_custom(const kn_claim *claim) {
    const kn_custom_kernels *kernels = claim->definition;
    return claim->kind == KN_CLAIM_CUSTOM && kernels->options.wgsl && kn_custom_fits(claim, true);
}

/* A function that picks one of `count` arguments, and gives 0 past the last. */
static void write_table(kn_source *source, const char *name, const char *type, const int64_t *words,
                        int count) {
    kn_text_append(&source->body, "fn %s(i: u32) -> %s {\n", name, type);
    for (int i = 0; i < count; i++) {
        kn_text_append(&source->body, "if i == %du { return bitcast<%s>(%s); }\n", i, type,
                       kn_source_word(source, words[i]).text);
    }
    kn_text_append(&source->body, "return %s(0);\n}\n", type);
}

void kn_shader_write_custom(kn_shader *shader) {
    kn_source *source = &shader->source;
    const kn_claim *claim = source->kernel->claim;
    const kn_custom_kernels *kernels = claim->definition;
    kn_custom_type types[KN_MAX_CLAIM_TENSORS];
    const int64_t items = kn_custom_work_of(claim, types).end;
    kn_source_named(source, "count", items);
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        const kn_claim_tensor *tensor = &claim->tensors[i];
        const bool is_input = i < claim->input_count;
        const int number = is_input ? i : i - claim->input_count;
        kn_text_append(&source->body,
                       is_input ? "fn input%d(p: u32) -> %s { return b%d[p]; }\n"
                                : "fn set_output%d(p: u32, value: %s) { b%d[p] = value; }\n",
                       number, kn_dtype_name(tensor->dtype), tensor->buffer);
        write_table(source, kn_term_of("%s%d_size", is_input ? "input" : "output", number).text,
                    "u32", tensor->dims, tensor->rank);
    }
    int64_t settings[KN_MAX_CLAIM_SETTINGS];
    for (int i = 0; i < claim->setting_count; i++)
        settings[i] = (int64_t)kn_scalar_bits(claim->settings[i], KN_F32);
    write_table(source, "setting", "f32", settings, claim->setting_count);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_text_append(&source->body, "%s\n%s", kernels->options.wgsl, kn_wgsl_custom);
    /* What an item does is unknown, but together they are likely to touch every element. */
    double work = ITEM_WORK * (double)items;
    for (int i = 0; i < source->kernel->buffer_count; i++)
        work += KN_ACCESS_WORK * (double)source->kernel->buffers[i].count;
    kn_shader_add_stage(shader, kn_ceil_div(items, KN_SHADER_THREADS), work);
}
