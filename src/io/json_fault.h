/* What is wrong with JSON that a person wrote, in plainer words than the parser's. */
#ifndef KILN_IO_JSON_FAULT_H
#define KILN_IO_JSON_FAULT_H

#include <jansson.h>

/* Valid while `error` is. */
const char *kn_json_fault(const json_error_t *error);

#endif
