/* Matmul and linear: their shape rules, and the gradient rule of KN_MATMUL. The GEMM kernels are in
 * the back ends. */
#include "ops/gradient.h"

static kn_tensor product(kn_tensor a, kn_tensor b, bool transposes_a, bool transposes_b,
                         bool is_exact) {
    const char *op = "kn_matmul";
    kn_node *left = kn_input(op, a), *right = left ? kn_input(op, b) : NULL;
    if (!right || !kn_same_device(op, left, right)) return kn_failed();
    kn_shape shape = kn_ints_shape(left->shape), other = kn_ints_shape(right->shape);
    const int64_t rows = shape.dims[shape.rank - 2 + transposes_a],
                  columns = other.dims[other.rank - 1 - transposes_b];
    shape.rank -= 2;
    other.rank -= 2;
    if (!kn_broadcast_shapes(&shape, &other, &shape)) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "the leading axes of %s and %s do not broadcast",
                         KN_NODE_SHAPE_TEXT(left), KN_NODE_SHAPE_TEXT(right));
    }
    shape.dims[shape.rank++] = rows;
    shape.dims[shape.rank++] = columns;
    if (!kn_check_shape(op, &shape)) return kn_failed();
    return kn_emit(&(kn_node_spec){.primitive = KN_MATMUL,
                                   .dtype = left->dtype,
                                   .shape = &shape,
                                   .attributes = (int64_t[]){transposes_a, transposes_b, is_exact},
                                   .attribute_count = 3,
                                   .sources = (kn_node *[]){left, right},
                                   .source_count = 2});
}

kn_tensor kn_product(kn_tensor a, kn_tensor b, bool transposes_a, bool transposes_b) {
    return product(a, b, transposes_a, transposes_b, false);
}

kn_tensor kn_exact_product(kn_tensor a, kn_tensor b, bool transposes_a, bool transposes_b) {
    return product(a, b, transposes_a, transposes_b, true);
}

static bool check_types(const char *op, const kn_node *a, const kn_node *b) {
    if (a->dtype == b->dtype && a->dtype != KN_BOOL) return true;
    kn_report(op, KN_ERROR_TYPE,
              "needs two tensors of one numeric type, not %s and %s; use kn_cast",
              kn_dtype_name(a->dtype), kn_dtype_name(b->dtype));
    return false;
}

/* With one matrix on the right, all leading axes of `a` become the rows of a single GEMM. */
static kn_tensor rows_by_matrix(kn_tensor a, kn_shape shape, kn_tensor matrix, bool transposes,
                                int64_t columns) {
    if (shape.rank == 2) return kn_product(a, matrix, false, transposes);
    const kn_tensor rows = shape.rank == 1 ? kn_unsqueeze(a, 0) : kn_flatten(a, 0, -2);
    shape.dims[shape.rank - 1] = columns;
    return kn_reshape(kn_product(rows, matrix, false, transposes), shape);
}

kn_tensor kn_matmul(kn_tensor a, kn_tensor b) {
    a = kn_autocast_narrow(a);
    b = kn_autocast_narrow(b);
    const kn_node *left = kn_input(__func__, a), *right = left ? kn_input(__func__, b) : NULL;
    if (!right || !check_types(__func__, left, right)) return kn_failed();
    const kn_shape first = kn_ints_shape(left->shape), second = kn_ints_shape(right->shape);
    if (!first.rank || !second.rank ||
        first.dims[first.rank - 1] != second.dims[KN_MAX(second.rank - 2, 0)]) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "shapes %s and %s cannot be multiplied: the first's last size must be the "
                         "second's rows",
                         KN_SHAPE_TEXT(first), KN_SHAPE_TEXT(second));
    }
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y;
    if (second.rank == 1)
        y = kn_squeeze(rows_by_matrix(a, first, kn_unsqueeze(b, 0), true, 1), -1);
    else if (second.rank == 2)
        y = rows_by_matrix(a, first, b, false, second.dims[1]);
    else if (first.rank == 1)
        y = kn_squeeze(kn_product(kn_unsqueeze(a, 0), b, false, false), -2);
    else
        y = kn_product(a, b, false, false);
    return kn_scope_return(scope, y);
}

/* A bias has the type of its weight, and one element for each of its rows. */
static bool check_bias(const char *op, kn_tensor bias, const kn_node *weight) {
    const kn_node *node = kn_input(op, bias);
    if (!node || !check_types(op, weight, node)) return false;
    if (node->shape->count == 1 && node->shape->items[0] == weight->shape->items[0]) return true;
    kn_report(op, KN_ERROR_SHAPE, "a bias of shape %s does not fit a weight of shape %s",
              KN_NODE_SHAPE_TEXT(node), KN_NODE_SHAPE_TEXT(weight));
    return false;
}

kn_tensor kn_linear(kn_tensor x, kn_tensor weight, kn_tensor bias) {
    x = kn_autocast_narrow(x);
    weight = kn_autocast_narrow(weight);
    bias = kn_autocast_narrow(bias);
    const kn_node *input = kn_input(__func__, x),
                  *matrix = input ? kn_input(__func__, weight) : NULL;
    if (!matrix || !check_types(__func__, input, matrix)) return kn_failed();
    const kn_shape shape = kn_ints_shape(input->shape);
    if (!shape.rank || matrix->shape->count != 2 ||
        shape.dims[shape.rank - 1] != matrix->shape->items[1]) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "an input of shape %s does not fit a weight of shape %s: they must be "
                         "[..., in] and [out, in]",
                         KN_SHAPE_TEXT(shape), KN_NODE_SHAPE_TEXT(matrix));
    }
    const int64_t outputs = matrix->shape->items[0];
    if (!kn_is_absent(bias) && !check_bias(__func__, bias, matrix)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor y = rows_by_matrix(x, shape, weight, true, outputs);
    return kn_scope_return(scope, kn_is_absent(bias) ? y : kn_add(y, bias));
}

kn_tensor kn_matmul_gradient(kn_node *node, int index, kn_tensor g) {
    const bool transposes_a = kn_node_attribute(node, 0), transposes_b = kn_node_attribute(node, 1);
    const bool is_exact = kn_node_attribute(node, 2);
    const kn_tensor other = kn_source_handle(node, 1 - index);
    if (index == 0)
        return transposes_a ? product(other, g, transposes_b, true, is_exact)
                            : product(g, other, false, !transposes_b, is_exact);
    return transposes_b ? product(g, other, true, transposes_a, is_exact)
                        : product(other, g, !transposes_a, false, is_exact);
}
