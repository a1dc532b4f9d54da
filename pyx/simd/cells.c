#include "vec_math.h"

#include "cells.h"

NOINLINE vec rarer_function(const struct cell *cell, const struct cell_function *f, vec x) {
    const vec alpha = v_splat(f->alpha);
    if (f->kind == CELL_SOFTSIGN) return v_div(x, v_add(v_splat(1), v_abs(x)));
    if (f->kind == CELL_SCALED_TANH) return v_mul(alpha, v_tanh(v_mul(x, v_splat(f->beta))));
    if (f->kind == CELL_THRESHOLDED_RELU) return v_if_less(alpha, x, x, v_zero());
    float lanes[VL];
    v_store(lanes, x);
    cell->unary->row(f->kind, lanes, lanes, VL, f->alpha, f->beta);
    return v_load(lanes);
}

INLINE vec apply(const struct cell *cell, const int index, vec x) {
    const struct cell_function *f = &cell->functions[index];
    if (f->kind == UNARY_SIGMOID) return v_sigmoid(x);
    if (f->kind == UNARY_TANH) return v_tanh(x);
    if (f->kind == UNARY_CLAMP) return v_clamp(x, v_splat(f->alpha), v_splat(f->beta));
    if (__builtin_expect(f->kind != UNARY_HARD_SIGMOID, 0)) return rarer_function(cell, f, x);
    return v_clamp(v_fma(x, v_splat(f->alpha), v_splat(f->beta)), v_zero(), v_splat(1));
}

INLINE vec apply_clipped(const struct cell *cell, const int index, vec x) {
    return apply(cell, index, cell->clip < INFINITY ? v_clamp(x, v_splat(-cell->clip), v_splat(cell->clip)) : x);
}

/* The next three load a vector of one gate, from element i on. */
INLINE vec of_gate(const struct cell *cell, const float *gates, int gate, ptrdiff_t i) {
    return v_load_upto(gates + gate * cell->size + i, cell->size - i);
}

INLINE vec from_input(const struct cell *cell, const float *x, int gate, ptrdiff_t i) {
    return cell->bias ? v_add(of_gate(cell, x, gate, i), of_gate(cell, cell->bias, gate, i)) : of_gate(cell, x, gate, i);
}

INLINE vec from_both(const struct cell *cell, const float *x, const float *products, int gate, ptrdiff_t i) {
    return v_add(from_input(cell, x, gate, i), of_gate(cell, products, gate, i));
}

static void rnn(const struct cell *cell, const float *x, float *products, float *h, float *c) {
    for (ptrdiff_t i = 0, size = cell->size; i < size; i += VL)
        v_store_upto(h + i, apply_clipped(cell, 0, from_both(cell, x, products, 0, i)), size - i);
}

INLINE vec lstm_gate(const struct cell *cell, const float *x, const float *products, int gate, ptrdiff_t i, vec state) {
    const vec sum = from_both(cell, x, products, gate, i);
    return apply_clipped(cell, 0, cell->peepholes ? v_fma(of_gate(cell, cell->peepholes, gate, i), state, sum) : sum);
}

/* A vector's functions depend on each other in a long chain. Two passes let more vectors be under way at once. */
static void lstm(const struct cell *cell, const float *x, float *products, float *h, float *c) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    const ptrdiff_t size = cell->size;
    for (ptrdiff_t i = 0; i < size; i += VL) {
        const vec state = of_gate(cell, c, 0, i), input = lstm_gate(cell, x, products, INPUT, i, state);
        const vec forget = cell->couples_gates ? v_sub(v_splat(1), input) : lstm_gate(cell, x, products, FORGET, i, state);
        const vec candidate = apply_clipped(cell, 1, from_both(cell, x, products, CANDIDATE, i));
        v_store_upto(c + i, v_fma(input, candidate, v_mul(forget, state)), size - i);
    }
    for (ptrdiff_t i = 0; i < size; i += VL) {
        const vec state = of_gate(cell, c, 0, i);
        v_store_upto(h + i, v_mul(lstm_gate(cell, x, products, OUTPUT, i, state), apply(cell, 2, state)), size - i);
    }
}

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

static void gru_reset(const struct cell *cell, const float *x, float *products, float *h, float *c) {
    for (ptrdiff_t i = 0, size = cell->size; i < size; i += VL) {
        const vec reset = apply_clipped(cell, 0, from_both(cell, x, products, GRU_RESET, i));
        v_store_upto(products + GRU_RESET * size + i, v_mul(reset, of_gate(cell, h, 0, i)), size - i);
    }
}

static void gru(const struct cell *cell, const float *x, float *products, float *h, float *c) {
    for (ptrdiff_t i = 0, size = cell->size; i < size; i += VL) {
        vec past = of_gate(cell, products, GRU_CANDIDATE, i);
        if (cell->resets_product) past = v_mul(past, apply_clipped(cell, 0, from_both(cell, x, products, GRU_RESET, i)));
        const vec update = apply_clipped(cell, 0, from_both(cell, x, products, GRU_UPDATE, i));
        const vec candidate = apply_clipped(cell, 1, v_add(from_input(cell, x, GRU_CANDIDATE, i), past));
        v_store_upto(h + i, v_fma(update, v_sub(of_gate(cell, h, 0, i), candidate), candidate), size - i);
    }
}

MICROKERNELS(cells) = {rnn, lstm, gru, gru_reset};
