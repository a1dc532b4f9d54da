/* A part of integer.c: the product for one row of A. It waits for memory, so it reads several panels at once. */
enum { ROW_WIDTH = VECTORS * VL, ROW_AHEAD = 384 };

static void row_product(const struct integer_call *g, ptrdiff_t apart) {
    const packed_code *a = g->a;
    const ptrdiff_t depth = (g->depth + GROUP - 1) / GROUP * GROUP;
    const int8_t *b[ROW_STREAMS];
    ivec sum[ROW_STREAMS * VECTORS], sums[ROW_STREAMS * VECTORS];
    UNROLL for (int s = 0; s < ROW_STREAMS; s++) b[s] = g->b + (s * apart < g->columns ? s * apart * depth : 0);
    UNROLL for (int i = 0; i < ROW_STREAMS * VECTORS; i++) sum[i] = i_splat(0);
    ROLLED for (ptrdiff_t k = 0; k < depth; k += GROUP) {
        const activations x = a_one(a + k);
        UNROLL for (int s = 0; s < ROW_STREAMS; s++) {
            const int8_t *from = b[s] + k * ROW_WIDTH;
            weights w[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) w[v] = w_load(from + v * VL * GROUP);
            fetch_near(from, ROW_AHEAD, ROW_WIDTH * GROUP);
            UNROLL for (int v = 0; v < VECTORS; v++) sum[s * VECTORS + v] = i_dot(sum[s * VECTORS + v], x, 0, w[v]);
        }
    }
    UNROLL for (int i = 0; i < ROW_STREAMS * VECTORS; i++) sums[i] = sum[i];

    const ivec offset = i_splat(PACKED_OFFSET - g->a_zero), correction = i_splat(g->b_zeros ? row_correction(g, a) : 0);
    ROLLED for (int i = 0; i < ROW_STREAMS * VECTORS; i++) {
        const ptrdiff_t column = i / VECTORS * apart + i % VECTORS * VL, left = g->columns - column;
        if (left <= 0) break;
        ivec total = i_add(sums[i], u_mul(i_load(g->b_sums + column), offset));
        if (g->b_zeros) total = i_add(total, u_mul(correction, v_bits(v_load_upto((const float *)g->b_zeros + column, left))));
        vec y = i_as_float(total);
        if (g->b_scales) {
            const vec scale = v_mul(v_splat(g->a_scale), v_load_upto(g->b_scales + column, left));
            y = v_fma(i_to_float(total), scale, g->bias ? v_load_upto(g->bias + column, left) : v_zero());
        }
        if (g->addend) y = v_add(y, v_load_upto(g->addend + column, left));
        finish(&g->epilogue, &y, 1);
        v_store_upto((float *)g->c + column, y, left);
    }
}
