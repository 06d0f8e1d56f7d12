/* The product of CSR, one-hot or mostly zero rows and a coefficient matrix. Each nonzero entry adds one row of
 * coefficients. */
#include "encoding.h"

enum { WIDTH = 6 }; /* vectors of classes per register block */

typedef struct {
    const int32_t *entries;
    const double *values; /* NULL if all are 1 */
    int64_t count;
} sparse_row;

INLINE void sum_coefficient_rows(const int width, const mw_multiply_task *task, sparse_row row, int64_t c,
                                 double *out) {
    const int64_t k = task->n_classes, last_lanes = min_int64(LANES, k - c - (width - 1) * LANES);
    vreal sum[WIDTH] = {0};
    for (int64_t i = 0; i < row.count; i++) {
        const double *entry_coefficients = (const double *)task->coefficients + row.entries[i] * k + c;
        const vreal value = splat(row.values ? encode_value(&task->features, row.values[i]) : 1);
        UNROLL for (int v = 0; v < width; v++) {
            sum[v] = muladd(value,
                            v < width - 1 ? load(entry_coefficients + v * LANES)
                                          : load_partial(entry_coefficients + v * LANES, last_lanes),
                            sum[v]);
        }
    }
    UNROLL for (int v = 0; v < width; v++)
        store_partial(out + c + v * LANES, sum[v], v < width - 1 ? LANES : last_lanes);
}

INLINE void multiply_row(const mw_multiply_task *task, sparse_row row, double *out) {
    for (int64_t c = 0; c < task->n_classes; c += WIDTH * LANES) {
        switch ((task->n_classes - c + LANES - 1) / LANES) {
            case 1: sum_coefficient_rows(1, task, row, c, out); break;
            case 2: sum_coefficient_rows(2, task, row, c, out); break;
            case 3: sum_coefficient_rows(3, task, row, c, out); break;
            case 4: sum_coefficient_rows(4, task, row, c, out); break;
            case 5: sum_coefficient_rows(5, task, row, c, out); break;
            default: sum_coefficient_rows(WIDTH, task, row, c, out);
        }
    }
}

/* Multiplies the nonzero entries of each encoded row by the coefficients. Contract: mw_multiply_task. */
size_t VARIANT(multiply_sparse)(void *argument, void *workspace) {
    const mw_multiply_task task = *(const mw_multiply_task *)argument;
    const mw_rows *rows = task.rows;
    const int64_t d = rows->n_features, k = task.n_classes;
    arena memory = {workspace, 0};
    double *buffer = alloc_view_buffer(rows, &memory), *out = task.out;
    int32_t *entries = ARENA_ALLOC(&memory, int32_t, rows->columns ? d + LANES : 0);
    double *values = ARENA_ALLOC(&memory, double, rows->columns ? d : 0);
    if (!workspace) return memory.used;

    const double *view[VIEW_BATCH];
    for (int64_t i = 0; i < rows->n_rows; i++, out += k) {
        if (rows->columns && task.features.encoding != MW_CODES) {
            const double *x = get_next_row(rows, i, buffer, view);
            const int64_t count = find_nonzero_entries(&task.features, x, d, entries);
            for (int64_t pos = 0; pos < count; pos++) values[pos] = x[entries[pos]];
            multiply_row(&task, (sparse_row){entries, values, count}, out);
            continue;
        }
        if (rows->columns) {
            const double *x = get_next_row(rows, i, buffer, view);
            int64_t count = 0;
            for (int64_t j = 0; j < d; j++) {
                entries[count] = (int32_t)get_code_entry(task.features.entry_offsets, j, x[j]);
                count += entries[count] >= 0;
            }
            multiply_row(&task, (sparse_row){entries, NULL, count}, out);
            continue;
        }
        const int64_t start = rows->indptr[i], end = rows->indptr[i + 1];
        /* Prefetch the coefficients for the next row: they are scattered over a matrix that may be far larger than
         * the cache. */
        for (int64_t pos = end; pos < min_int64(rows->indptr[min_int64(i + 2, rows->n_rows)], end + 32); pos++) {
            prefetch((const double *)task.coefficients + rows->indices[pos] * k, min_int64(8 * k, 512));
        }
        multiply_row(&task, (sparse_row){rows->indices + start, rows->values + start, end - start}, out);
    }
    return 0;
}
