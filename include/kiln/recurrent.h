/* Recurrent layers and cells. Formulas, parameter names and layouts follow PyTorch. */
#ifndef KILN_RECURRENT_H
#define KILN_RECURRENT_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** Options of kn_rnn_new, kn_lstm_new and kn_gru_new. */
typedef struct kn_recurrent_options {
    int layers;         /**< How many are stacked, at most 4096. Default 1. */
    bool bidirectional; /**< Each layer also reads the sequence backwards. */
    bool batch_first;   /**< Inputs and outputs are [batch, steps, ...]. States are unaffected. */
    bool no_bias;
    bool relu;        /**< For kn_rnn_new only: ReLU instead of tanh. */
    double dropout;   /**< In [0, 1], on the output of each layer but the last. */
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
} kn_recurrent_options;

/** An Elman network: h' = tanh(W_ih x + b_ih + W_hh h + b_hh). kn_forward gives the `output` of
 *  kn_recurrent_forward from a state of zeros.
 *
 *  Layer k has "weight_ih_lk" [hidden, inputs], "weight_hh_lk" [hidden, hidden], "bias_ih_lk" and
 *  "bias_hh_lk" [hidden], and if bidirectional the same with "_reverse" appended. Layers after the
 *  first have directions * hidden inputs. All start uniform within 1 / sqrt(hidden). `inputs` and
 *  `hidden` are from 1 to 2^24. */
KN_API kn_module *kn_rnn_new(kn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                             const kn_recurrent_options *options);

/** Long short-term memory. As kn_rnn_new, but each parameter has 4 * hidden rows: the input gate,
 *  the forget gate, the candidate and the output gate. */
KN_API kn_module *kn_lstm_new(kn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                              const kn_recurrent_options *options);

/** Gated recurrent units. As kn_rnn_new, but each parameter has 3 * hidden rows: the reset gate,
 *  the update gate and the candidate. The reset gate scales W_hh h + b_hh. */
KN_API kn_module *kn_gru_new(kn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                             const kn_recurrent_options *options);

/** What a layer or a cell carries from step to step. As an input, an absent part means zeros. */
typedef struct kn_recurrent_state {
    kn_tensor hidden;
    kn_tensor cell; /**< Of an LSTM, with the shape of `hidden`. Otherwise absent. */
} kn_recurrent_state;

/** Options of kn_recurrent_forward. */
typedef struct kn_recurrent_forward_options {
    kn_recurrent_state initial; /**< [layers * directions, batch, hidden]. Default: zeros. */
    /** Integers [batch]: how many leading steps of each sequence are real. The rest is never used,
     *  its output is 0, and the state is that after the last real step. A length outside
     *  [0, steps] is KN_ERROR_INDEX once the work runs. Default: all steps. */
    kn_tensor lengths;
} kn_recurrent_forward_options;

/** What kn_recurrent_forward gives. After a failure, all three handles carry it. */
typedef struct kn_recurrent_result {
    kn_tensor output;         /**< The last layer's, [steps, batch, directions * hidden]. */
    kn_recurrent_state state; /**< After the last step, shaped like the initial one. */
} kn_recurrent_result;

/** Runs an RNN, LSTM or GRU layer over x [steps, batch, inputs]. For a
 *  single sequence [steps, inputs], no tensor has the batch axis. `x` and the state have the
 *  parameters' type, unless autocast narrows them all. */
KN_API kn_recurrent_result kn_recurrent_forward(const kn_module *layer, kn_tensor x,
                                                const kn_recurrent_forward_options *options);

/** Options of kn_rnn_cell_new, kn_lstm_cell_new and kn_gru_cell_new. */
typedef struct kn_recurrent_cell_options {
    bool no_bias;
    bool relu;        /**< For kn_rnn_cell_new only: ReLU instead of tanh. */
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
} kn_recurrent_cell_options;

/** One step of kn_rnn_new, with "weight_ih", "weight_hh", "bias_ih" and "bias_hh". kn_forward
 *  gives the `hidden` of kn_recurrent_step from a state of zeros. */
KN_API kn_module *kn_rnn_cell_new(kn_module *parent, const char *name, int64_t inputs,
                                  int64_t hidden, const kn_recurrent_cell_options *options);

/** One step of kn_lstm_new; see kn_rnn_cell_new. */
KN_API kn_module *kn_lstm_cell_new(kn_module *parent, const char *name, int64_t inputs,
                                   int64_t hidden, const kn_recurrent_cell_options *options);

/** One step of kn_gru_new; see kn_rnn_cell_new. */
KN_API kn_module *kn_gru_cell_new(kn_module *parent, const char *name, int64_t inputs,
                                  int64_t hidden, const kn_recurrent_cell_options *options);

/** The state of a cell after x [batch, inputs], given the one before it, [batch, hidden]. Both may
 *  lack the batch axis. After a failure, both handles carry it. */
KN_API kn_recurrent_state kn_recurrent_step(const kn_module *cell, kn_tensor x,
                                            kn_recurrent_state state);

KN_END_DECLS

#endif
