/* Keeps the uses of a buffer in order when they are on different queues of a GPU. On other devices
 * these do nothing. Each comes before the thread queues its own use. */
#ifndef KILN_RUNTIME_QUEUE_ORDER_H
#define KILN_RUNTIME_QUEUE_ORDER_H

#include "kernel/buffer.h"

/* For buffers of one device. */
kn_status kn_order_reads(kn_buffer *const *buffers, size_t count);

/* For whoever alone holds the buffer. */
kn_status kn_order_write(kn_buffer *buffer);

/* Copies the first elements to the host, after whichever queue wrote them. */
kn_status kn_download_buffer(kn_buffer *buffer, kn_dtype dtype, void *data, size_t count);

#endif
