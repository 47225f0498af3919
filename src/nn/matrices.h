/* The weight matrices of a module tree that can be quantized: listing them, finding which are tied,
 * and replacing them. Quantizing, loading weights and merging LoRA use this. */
#ifndef KILN_NN_MATRICES_H
#define KILN_NN_MATRICES_H

#include "nn/module.h"
#include "ops/linalg/quantize.h"
#include "tensor/variable_use.h"

/* A weight NAME is held, and saved, as these two: NAME.SUFFIX and NAME.scales. */
const char *kn_words_suffix(kn_quantization format);
#define KN_SCALES_SUFFIX "scales"

typedef struct kn_layer_matrix {
    kn_module *layer;
    char *name; /* the weight's dotted path, without a suffix */

    /* Set by kn_link_matrices. `first` and `next` (0 at the end) chain the list's matrices that are
     * tied together. The first of a chain has its length in `listed`, and in `names` how many names
     * the weight has in the whole module trees. */
    size_t first, next, listed, names;

    /* Before kn_exchange_matrices, the layer's new members; afterwards, its old ones. */
    kn_module_member spare[2];
    kn_quantized spare_quantized;
} kn_layer_matrix;

typedef KN_VECTOR(kn_layer_matrix) kn_matrix_list;

/* Appends the matrices at and below the module. Their names start with `prefix`, unless it is
 * NULL. */
kn_status kn_list_matrices(kn_module *module, const char *prefix, kn_matrix_list *list);
void kn_matrix_list_free(kn_matrix_list *list);

/* The layer's weight; its words are absent unless it is quantized. */
kn_quantized *kn_quantized_weight_of(const kn_module *layer);
kn_shape kn_matrix_shape(const kn_module *layer);

/* Finds the ties, once all matrices are listed. */
kn_status kn_link_matrices(kn_matrix_list *list);

/* Whether the list has every name under which its tree holds this weight. */
bool kn_lists_all_ties(const kn_matrix_list *list, size_t index);

/* The weight as it will be after an exchange. */
const kn_quantized *kn_next_weight_of(const kn_layer_matrix *matrix);

/* Makes variables of `weight`, on the layer's device, for a matrix and those tied to it. Those of
 * a stand-in have only its form, and take no memory until a load replaces them. */
kn_status kn_prepare_matrix(kn_matrix_list *list, size_t index, kn_quantized weight,
                            bool is_stand_in);

/* Makes `weight`, in floating point, a parameter for this one matrix alone. */
kn_status kn_prepare_float_matrix(kn_layer_matrix *matrix, kn_tensor weight, bool is_trainable);

/* Records the present weights of the prepared layers, for forward passes that other threads have
 * under way. `*former` stays NULL if no layer was prepared. */
kn_status kn_describe_former_matrices(const kn_matrix_list *list, kn_former_layers **former);

/* Gives the layers what was prepared; it cannot fail. Their old variables go to `former`, or if
 * that is NULL are released with the list. */
void kn_exchange_matrices(kn_matrix_list *list, kn_former_layers *former);

#endif
