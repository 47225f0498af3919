/* The families of twins. Each has a file here, and one of the same name in peer/families/. */
#ifndef KILN_BENCH_FAMILIES_H
#define KILN_BENCH_FAMILIES_H

#include "twins.h"

extern const twin_family bert_family, ctc_family;

/* For shape-cost alone, so it has no twin in PyTorch. */
extern const twin_family resnet_family;

#endif
