/* Wraps the CUDA C of a user's custom op with the functions that kiln/custom.h promises it. The
 * user's code comes first in the text, out of the reach of the templates' macros. */
#include "kernel/custom.h"
#include "backend/cuda/codegen/code.h"

static void open_function(kn_cuda_code *code, kn_term signature) {
    kn_text_append(&code->definitions, "__device__ %s;\n", signature.text);
    KN_EMIT(code, "__device__ %s {\nconst Arguments *arguments = &shared_arguments;\n",
            signature.text);
}

/* A function that picks one of `count` arguments, and gives 0 past the last. */
static void write_table(kn_cuda_code *code, const char *name, bool is_float, const int64_t *words,
                        int count) {
    open_function(code, kn_term_of("%s %s(unsigned i)", is_float ? "float" : "unsigned", name));
    for (int i = 0; i < count; i++) {
        KN_EMIT(code, "if (i == %d) return unpack_%s(%s);\n", i, is_float ? "f32" : "u32",
                kn_source_word(&code->source, words[i]).text);
    }
    KN_EMIT(code, "return 0;\n}\n");
}

void kn_cuda_write_custom(kn_cuda_code *code) {
    const kn_claim *claim = code->source.kernel->claim;
    const kn_custom_kernels *kernels = claim->definition;
    kn_custom_type types[KN_MAX_CLAIM_TENSORS];
    const int64_t items = kn_custom_work_of(claim, types).end;
    kn_source_named(&code->source, "count", items);
    KN_EMIT(code, "__shared__ Arguments shared_arguments;\n");
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        const kn_claim_tensor *tensor = &claim->tensors[i];
        const bool is_input = i < claim->input_count;
        const int number = is_input ? i : i - claim->input_count;
        const char *type = tensor->dtype == KN_F32   ? "float"
                           : tensor->dtype == KN_I32 ? "int"
                                                     : "unsigned";
        open_function(
            code, is_input ? kn_term_of("%s input%d(unsigned p)", type, number)
                           : kn_term_of("void set_output%d(unsigned p, %s value)", number, type));
        KN_EMIT(code, is_input ? "return args.b%d[p];\n}\n" : "args.b%d[p] = value;\n}\n",
                tensor->buffer);
        write_table(code, kn_term_of("%s%d_size", is_input ? "input" : "output", number).text,
                    false, tensor->dims, tensor->rank);
    }
    int64_t settings[KN_MAX_CLAIM_SETTINGS];
    for (int i = 0; i < claim->setting_count; i++)
        settings[i] = (int64_t)kn_scalar_bits(claim->settings[i], KN_F32);
    write_table(code, "setting", true, settings, claim->setting_count);
    kn_text_append(&code->definitions, "#line 1\n%s\n", kernels->options.cuda);
    KN_EMIT(code, "%s", kn_cu_custom);
    code->blocks = (uint32_t)KN_MAX(kn_ceil_div(items, KN_CUDA_THREADS), 1);
}
