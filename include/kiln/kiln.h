/* All of Kiln. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/core.h>
#include <kiln/dataset.h>
#include <kiln/download.h>
#include <kiln/formats.h>
#include <kiln/loader.h>
#include <kiln/transform.h>

#endif
