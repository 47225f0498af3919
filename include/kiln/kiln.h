/* All of Kiln. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/core.h>

#endif
