/* Giving stored values another type without changing what they are. A floating-point number may be
 * rounded; anything else that the type cannot hold is KN_ERROR_TYPE, with the value in the message.
 */
#ifndef KILN_TENSOR_LOAD_NARROWING_H
#define KILN_TENSOR_LOAD_NARROWING_H

#include <kiln/tensor.h>

/* kn_convert with that check. After a failure `to` holds rubbish. */
kn_status kn_convert_checked(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype,
                             size_t count);

/* The check alone, of elements on the host and of a tensor. */
kn_status kn_check_elements_fit(const void *from, kn_dtype from_dtype, size_t count,
                                kn_dtype to_dtype);
kn_status kn_check_tensor_fits(kn_tensor x, kn_dtype to_dtype);

#endif
