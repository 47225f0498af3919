/* The families of twins. Each has a module of its name in peer/families/. */
#ifndef KILN_BENCH_FAMILIES_H
#define KILN_BENCH_FAMILIES_H

#include "twins.h"

extern const twin_family bert_family, convnext_family, ctc_family, dlrm_family, llama_family,
    llama_lora_family, lstm_family, mobilenet_family, moe_family, sage_family, seq2seq_family,
    unet_family, vit_family;

/* For shape-cost alone, so it has no twin in PyTorch. */
extern const twin_family resnet_family;

#endif
