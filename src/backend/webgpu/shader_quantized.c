/* Writes the matmul of a few rows by an int8 or int4 weight (KN_CLAIM_QUANTIZED_PRODUCT), as in
 * decoding a token. wgsl/quantized.wgsl is the template. */
#include "backend/webgpu/shader.h"
#include "kernel/quantized.h"

/* Keeps a thread's loop short enough for drivers that end long ones. */
#define MAX_DEPTH 262144
#define LANES 16

bool kn_shader_claims_quantized(const kn_claim *claim) {
    return kn_is_thin_quantized(claim, KN_FEW_QUANTIZED_ROWS) &&
           kn_quantized_shape_of(claim).k <= MAX_DEPTH;
}

void kn_shader_write_quantized(kn_shader *shader) {
    kn_source *source = &shader->source;
    const kn_claim_tensor *tensors = source->kernel->claim->tensors;
    const kn_quantized_shape shape = kn_quantized_shape_of(source->kernel->claim);
    kn_source_named(source, "m", shape.m);
    kn_source_named(source, "n", shape.n);
    kn_source_named(source, "words", shape.k * shape.bits / 32);
    kn_source_named(source, "block_words", shape.block * shape.bits / 32);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_shader_constant(shader, "LANES", LANES);
    kn_shader_constant(shader, "BITS", shape.bits);
    kn_shader_write_buffer(shader, "x", tensors[KN_QUANTIZED_X].buffer);
    kn_shader_write_buffer(shader, "word", tensors[KN_QUANTIZED_WORDS].buffer);
    kn_shader_write_buffer(shader, "scale", tensors[KN_QUANTIZED_SCALES].buffer);
    kn_shader_write_buffer(shader, "y", tensors[KN_QUANTIZED_Y].buffer);
    kn_text_append(&source->body, "%s", kn_wgsl_quantized);
    kn_shader_add_stage(shader, shape.m * kn_ceil_div(shape.n, KN_SHADER_THREADS / LANES),
                        KN_ACCESS_WORK * (double)(shape.m * shape.n) * (double)shape.k);
}
