/* The elementwise part of one step of a recurrent layer, for one sequence. ONNX's RNN, GRU and LSTM define it. */
#ifndef WB_CELLS_H
#define WB_CELLS_H

#include "unary.h"

/* The activations that only recurrent layers have. Any other kind is a `unary_kind`. */
enum { CELL_SOFTSIGN = -1, CELL_SCALED_TANH = -2, CELL_THRESHOLDED_RELU = -3 };

struct cell_function {
    int kind;
    float alpha, beta;
};

struct cell {
    ptrdiff_t size;
    struct cell_function functions[3]; /* ONNX's f, g and h */
    float clip;                        /* of the inputs of f and g; or infinity */
    int couples_gates;                 /* an LSTM's forget gate is 1 less its input gate */
    int resets_product;                /* a GRU's linear_before_reset */
    const float *bias;                 /* [gates][size], of the input's products; or NULL */
    const float *peepholes;            /* [3][size]; or NULL */
    const struct unary_microkernels *unary;
};

/* `x` and `products` are [gates][size]: the input's products with its weights, and the hidden state's with their bias.
 * The hidden state `h` and an LSTM's cell state `c` are updated in place. */
typedef void (*cell_step)(const struct cell *cell, const float *x, float *products, float *h, float *c);

struct cells_microkernels {
    cell_step rnn, lstm, gru;
    /* Where a GRU resets its state before the third gate's product, this comes first. It replaces the reset gate's
     * products by that state, and changes nothing else. */
    cell_step gru_reset;
};

#endif
