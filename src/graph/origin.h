/* Where nodes and kernels come from, such as "kn_linear in net.head". Each origin has one number in
 * the process, and is never freed. */
#ifndef KILN_GRAPH_ORIGIN_H
#define KILN_GRAPH_ORIGIN_H

#define KN_NO_ORIGIN 0

/* `op` is the part that all layers of a kind share, such as "kn_linear". The result is KN_NO_ORIGIN
 * when the table is full or memory ran out; that is no error. */
int kn_origin_number(const char *op, const char *text);

/* The origin of the nodes that differentiate those of `origin`. */
int kn_backward_origin(int origin);

const char *kn_origin_text(int origin);
const char *kn_origin_op(int origin);

#endif
