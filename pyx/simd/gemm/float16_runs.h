/* Part of float.c, for float16. An accumulator drifts there as it grows, so a deep product is cut into runs, whose results are
 * added in float32. */

enum { RUN = 256, RUN_ROWS = 48, RUN_WIDTH = VECTORS * VL };

/* At most RUN_ROWS rows. The first run takes the bias and the addend, and the last adds all the others. */
static void rows_in_runs(const struct gemm_call *whole) {
    real part[RUN_ROWS * RUN_WIDTH];
    float totals[RUN_ROWS * RUN_WIDTH];
    const ptrdiff_t width = (whole->columns + VL - 1) / VL * VL, count = whole->rows * width;
    const ptrdiff_t tap_count = whole->taps ? whole->tap_count : 1, pieces = (whole->depth + RUN - 1) / RUN;
    const ptrdiff_t length = ((whole->depth + pieces - 1) / pieces + 3) / 4 * 4;
    const ptrdiff_t taps_at_once = pieces > 1 ? 1 : RUN / whole->depth;
    const ptrdiff_t runs = (tap_count + taps_at_once - 1) / taps_at_once * pieces;
    struct gemm_call g = *whole;
    g.c = part, g.c_stride = width, g.c_line_stride = g.line * width, g.epilogue = (struct epilogue){0};
    if (width > g.columns) memset(part, 0, count * sizeof *part);
    for (ptrdiff_t run = 0; run < runs; run++) {
        const ptrdiff_t tap = run / pieces * taps_at_once, k = run % pieces * length;
        g.a = (const real *)whole->a + k, g.taps = whole->taps ? whole->taps + tap : NULL;
        g.tap_count = tap_count - tap < taps_at_once ? tap_count - tap : taps_at_once;
        g.depth = whole->depth - k < length ? whole->depth - k : length;
        if (run == runs - 1) {
            for (ptrdiff_t i = 0; run > 1 && i < count; i += VL) v_store(part + i, v_load_floats(totals + i));
            g.c = whole->c, g.c_stride = whole->c_stride, g.c_line_stride = whole->c_line_stride;
            g.addend = part, g.addend_stride = width, g.epilogue = whole->epilogue;
        }
        const real *b = g.b, *next = b + g.tap_count * g.depth * g.b_stride;
        g.ahead = run == runs - 1 ? whole->ahead : next, g.ahead_bytes = (next - b) * sizeof *next;
        panel(&g);
        g.b = next, g.bias = g.addend = NULL;
        if (runs == 2 || run == runs - 1) continue;
        for (ptrdiff_t i = 0; i < count; i += VL) (run ? v_add_to_floats : v_store_floats)(totals + i, v_load(part + i));
    }
}

static void panel_in_runs(const struct gemm_call *whole) {
    if (whole->depth * (whole->taps ? whole->tap_count : 1) <= 3 * RUN / 2) return panel(whole);
    const ptrdiff_t line = whole->line ? whole->line : whole->rows;
    struct gemm_call g = *whole;
    /* Several whole lines at a time, or a part of one. */
    for (ptrdiff_t row = 0; row < whole->rows; row += g.rows) {
        const ptrdiff_t lines = row / line, rest = row % line;
        g.rows = line <= RUN_ROWS ? RUN_ROWS / line * line : line - rest < RUN_ROWS ? line - rest : RUN_ROWS;
        if (g.rows > whole->rows - row) g.rows = whole->rows - row;
        g.a = (const real *)whole->a + lines * whole->a_line_stride + rest * whole->a_stride;
        g.c = (real *)whole->c + lines * whole->c_line_stride + rest * whole->c_stride;
        g.addend = whole->addend ? (const real *)whole->addend + row * whole->addend_stride : NULL;
        rows_in_runs(&g);
    }
}
