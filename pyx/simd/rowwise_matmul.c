/* Products of float queries with a table of row-wise quantized rows, which are unpacked in registers.
 *
 * A row is value * scale + bias, so its product is scale * (the values times the query) + bias * (the query's sum).
 *
 * A vector of a row's 32-bit words holds 32 / bits planes, each of one value from every word. A mask alone extracts a
 * plane, times a power of two. So the queries are first copied in the order of the planes, and divided by those powers.
 */
#include "bytes.h"

#include "formats.h"

/* A tile is some rows of the table by one query, or by QUERIES of them, which then share the work of unpacking. */
enum { QUERIES = 4, ROWS_FOR_ONE = 4, ROWS_FOR_MANY = VREGS == 32 ? 4 : 2 };

/* The columns that whole vectors of words hold. */
INLINE ptrdiff_t whole_columns(ptrdiff_t columns, int bits) { return columns & -(VL * 32 / bits); }

/* How far up a plane lies in its half of a word. The upper half is shifted down first, to keep the powers small. */
INLINE int place_of(int plane, int bits) { return plane * bits % 16; }

/* Copies a query in the order of the planes, and returns its sum. */
INLINE float arrange(float *to, const float *x, ptrdiff_t columns, int bits) {
    const int planes = 32 / bits;
    const ptrdiff_t whole = whole_columns(columns, bits);
    for (ptrdiff_t i = 0; i < whole; i += planes * VL)
        ROLLED for (int plane = 0; plane < planes; plane++) {
            const float factor = wb_float((uint32_t)(127 - place_of(plane, bits)) << 23);
            ROLLED for (int lane = 0; lane < VL; lane++) to[i + plane * VL + lane] = x[i + lane * planes + plane] * factor;
        }
    memcpy(to + whole, x + whole, (columns - whole) * sizeof *x);
    vec total = v_zero();
    ROLLED for (ptrdiff_t i = 0; i < columns; i += VL) total = v_add(total, v_load_upto(x + i, columns - i));
    return v_total(total);
}

INLINE void accumulate(vec *acc, const vec *values, const float **x, ptrdiff_t column, ptrdiff_t n, const int mr,
                       const int nq) {
    UNROLL for (int q = 0; q < nq; q++) {
        const vec query = v_load_upto(x[q] + column, n);
        UNROLL for (int r = 0; r < mr; r++) acc[q * mr + r] = v_accumulate(values[r], query, acc[q * mr + r]);
    }
}

/* Adds the products of a vector of words of each row, from `column` on. */
INLINE void add_words(vec *acc, const uint8_t **rows, const float **x, ptrdiff_t column, const int mr, const int nq,
                      const int bits) {
    ivec words[ROWS_FOR_ONE];
    vec values[ROWS_FOR_ONE];
    UNROLL for (int r = 0; r < mr; r++) memcpy(&words[r], rows[r] + (size_t)column / (8 / bits), sizeof(ivec));
    ROLLED for (int half = 0; half < 2; half++) {
        UNROLL for (int plane = 0; plane < 16 / bits; plane++, column += VL) {
            const ivec mask = i_splat(((1 << bits) - 1) << place_of(plane, bits));
            UNROLL for (int r = 0; r < mr; r++) values[r] = u_to_float(i_and(words[r], mask));
            accumulate(acc, values, x, column, VL, mr, nq);
        }
        UNROLL for (int r = 0; r < mr; r++) words[r] = u_shift_right(words[r], 16);
    }
}

/* Adds the products of n <= VL of the columns that are left after the whole vectors of words. */
INLINE void add_rest(vec *acc, const uint8_t **rows, const float **x, ptrdiff_t column, ptrdiff_t n, const int mr,
                     const int nq, const int bits) {
    vec values[ROWS_FOR_ONE];
    UNROLL for (int r = 0; r < mr; r++) values[r] = u_to_float(u_unpack(rows[r] + (size_t)column / (8 / bits), n, bits));
    accumulate(acc, values, x, column, n, mr, nq);
}

/* Leaves in dots[q][r] a vector whose lanes add up to the product of row `first` + r and query `query` + q, for VL rows.
 * Rows and queries past the last repeat the first. */
INLINE void multiply_group(const struct row_products *p, ptrdiff_t first, ptrdiff_t query, vec dots[][VL], const int mr,
                           const int nq, const int bits) {
    const ptrdiff_t columns = p->columns, whole = whole_columns(columns, bits), ahead = query ? 0 : p->ahead;
    const float *x[QUERIES];
    UNROLL for (int q = 0; q < nq; q++) x[q] = p->scratch + (query + q < p->queries ? query + q : query) * columns;
    ROLLED for (int row = 0; row < VL; row += mr) {
        const uint8_t *rows[ROWS_FOR_ONE];
        vec acc[QUERIES * ROWS_FOR_ONE];
        UNROLL for (int r = 0; r < mr; r++)
            rows[r] = p->table + (first + row + r < p->rows ? first + row + r : first) * p->stride;
        UNROLL for (int i = 0; i < nq * mr; i++) acc[i] = v_zero();
        ptrdiff_t column = 0;
        for (;; column += VL * 32 / bits) {
            UNROLL for (int r = 0; r < mr; r++) fetch_near(rows[r] + (size_t)column / (8 / bits), ahead, 1);
            if (column == whole) break;
            add_words(acc, rows, x, column, mr, nq, bits);
        }
        ROLLED for (; column + VL <= columns; column += VL) add_rest(acc, rows, x, column, VL, mr, nq, bits);
        if (column < columns) add_rest(acc, rows, x, column, (size_t)(columns - column) % VL, mr, nq, bits);
        UNROLL for (int i = 0; i < nq * mr; i++) dots[i / mr][row + i % mr] = acc[i];
    }
}

#define GROUP(bits)                                                                                             \
    NOINLINE void group_##bits(const struct row_products *p, ptrdiff_t first, ptrdiff_t query, vec dots[][VL]) { \
        if (p->queries - query == 1) multiply_group(p, first, query, dots, ROWS_FOR_ONE, 1, bits);               \
        else multiply_group(p, first, query, dots, ROWS_FOR_MANY, QUERIES, bits);                                \
    }
GROUP(8)
GROUP(4)
GROUP(2)

/* Gathers the scales and the biases of VL rows from `first` on. Rows past the last repeat the first. */
INLINE void load_trailers(const struct row_products *p, ptrdiff_t first, vec *scale, vec *bias) {
    const uint8_t *const trailers = p->table + packed_size(p->columns, p->bits);
    float floats[2][VL];
    uint16_t halves[2][VL];
    ROLLED for (int r = 0; r < VL; r++) {
        const uint8_t *from = trailers + (first + r < p->rows ? first + r : first) * p->stride;
        if (p->bits == 8) memcpy(&floats[0][r], from, 4), memcpy(&floats[1][r], from + 4, 4);
        else memcpy(&halves[0][r], from, 2), memcpy(&halves[1][r], from + 2, 2);
    }
    *scale = p->bits == 8 ? v_load(floats[0]) : v_load_halves(halves[0]);
    *bias = p->bits == 8 ? v_load(floats[1]) : v_load_halves(halves[1]);
}

/* Lane i of the result is the sum of the lanes of x[i]. */
INLINE vec each_total(const vec *x) {
    vec held[VL];
    UNROLL for (int i = 0; i < VL; i++) held[i] = x[i];
    UNROLL for (int count = VL / 2; count; count /= 2)
        UNROLL for (int i = 0; i < count; i++) held[i] = v_add_pairs(held[2 * i], held[2 * i + 1]);
    return held[0];
}

static ptrdiff_t multiply(const struct row_products *p) {
    float totals[GROUP_QUERIES];
    ROLLED for (ptrdiff_t q = 0; q < p->queries; q++)
        totals[q] = arrange(p->scratch + q * p->columns, p->x + q * p->columns, p->columns, p->bits);
    for (ptrdiff_t first = 0; first < p->rows; first += VL) {
        vec scale, bias;
        load_trailers(p, first, &scale, &bias);
        const vec damage = v_add(v_mul(scale, v_zero()), v_mul(bias, v_zero())); /* NaN where either is not finite */
        if (v_total(damage) != 0)
            ROLLED for (int r = 0; r < VL; r++)
                if (damage[r] != 0) return first + r;
        for (ptrdiff_t query = 0; query < p->queries; query += QUERIES) {
            vec dots[QUERIES][VL];
            (p->bits == 8 ? group_8 : p->bits == 4 ? group_4 : group_2)(p, first, query, dots);
            for (ptrdiff_t q = query; q < p->queries && q < query + QUERIES; q++) {
                const vec y = v_fma(each_total(dots[q - query]), scale, v_mul(bias, v_splat(totals[q])));
                v_store_upto(p->y + q * p->y_stride + first, y, p->rows - first);
            }
        }
    }
    return p->rows;
}

MICROKERNELS(rowwise_matmul) = {multiply};
