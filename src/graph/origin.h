/* Where nodes and kernels come from, such as "kn_linear in net.head". Each text has one number in
 * the process, and is never freed. */
#ifndef KILN_GRAPH_ORIGIN_H
#define KILN_GRAPH_ORIGIN_H

#define KN_NO_ORIGIN 0

/* KN_NO_ORIGIN when the table is full or memory ran out; that is no error. */
int kn_origin_number(const char *text);
const char *kn_origin_text(int origin);

#endif
