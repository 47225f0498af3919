/* The table of twins: for each, its family, its small sizes for a CPU and its large ones for a GPU.
 */
#include "families.h"

#define BERT_SMALL                                                                                 \
    .batch = 8, .width = 128, .hidden = 512, .layers = 4, .heads = 4, .classes = 4096,             \
    .dropout = 0.1, .least = 29, .most = 128
#define BERT_LARGE                                                                                 \
    .batch = 32, .width = 768, .hidden = 3072, .layers = 12, .heads = 12, .classes = 30522,        \
    .dropout = 0.1, .least = 57, .most = 256
#define CTC_SMALL .batch = 8, .width = 64, .layers = 3, .classes = 32, .least = 100, .most = 200
#define CTC_LARGE .batch = 32, .width = 512, .layers = 3, .classes = 32, .least = 400, .most = 800

const twin twins[] = {
    {"bert", &bert_family, {BERT_SMALL}, {BERT_LARGE}, .large_is_bf16 = true},
    {"bert-ragged",
     &bert_family,
     {BERT_SMALL, .cycle = 100},
     {BERT_LARGE, .cycle = 200},
     .large_is_bf16 = true},
    {"ctc", &ctc_family, {CTC_SMALL}, {CTC_LARGE}, .large_is_bf16 = false},
    {"ctc-ragged",
     &ctc_family,
     {CTC_SMALL, .cycle = 40},
     {CTC_LARGE, .cycle = 60},
     .large_is_bf16 = false},
    {0},
};
