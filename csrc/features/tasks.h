/* Contracts of the kernels that count encoded features by class, and that multiply them by a coefficient matrix, for
 * n rows, d features and k classes. */
#ifndef MW_FEATURE_TASKS_H
#define MW_FEATURE_TASKS_H

#include "../rows.h"

/* How a row x is encoded as a vector of entries. */
typedef enum mw_encoding {
    MW_VALUES, /* entry j is x[j], minus center[j] if `center` is not NULL (dense rows only) */
    MW_BINARY, /* entry j is 1 if x[j] > threshold >= 0, otherwise 0; NaN if x[j] is not finite */
    /* One-hot, for dense rows: entry entry_offsets[j] + x[j] is 1 if x[j] is an integer and that index is in
     * [entry_offsets[j], entry_offsets[j + 1]). Any other value is ignored. */
    MW_CODES,
} mw_encoding;

typedef struct {
    mw_encoding encoding;
    double threshold;
    const void *center;           /* d, in the kernel's precision, or NULL */
    const int64_t *entry_offsets; /* d + 1 non-decreasing values from 0, all below 2^31 */
} mw_features;

/* multiply_dense (dense rows, not MW_CODES) and multiply_sparse (float64; any rows, no `center`): out = encoded rows
 * @ coefficients. Except with MW_CODES, a non-finite value makes its row of `out` non-finite. */
typedef struct {
    const mw_rows *rows;
    mw_features features;
    int64_t n_classes;
    const void *coefficients; /* n_entries x k */
    void *out;                /* n x k */
    /* NULL, or the same coefficients in panels of w = MW_PANEL_VECTORS vectors of classes, zero-padded: an array of
     * ceil(k / w) x n_entries x w values. It saves multiply_dense from packing them. */
    const void *panels;
} mw_multiply_task;

enum { MW_PANEL_VECTORS = 3 };

/* count_features (float64): adds each encoded row, times its sample weight, to the counts of class labels[i], where
 * 0 <= labels[i] < k. `counts` is n_entries x k for CSR rows and for MW_CODES, and otherwise k x n_entries. */
typedef struct {
    const mw_rows *rows;
    mw_features features;
    int64_t n_classes;
    const int32_t *labels;
    double *counts;
    int has_negative; /* output: whether any encoded value was negative */
} mw_count_task;

/* find_max_codes (float64): sets max_codes[j] to the maximum of itself and feature j over the rows of positive
 * weight, ignoring NaN. Stops at the first invalid value, and then leaves `max_codes` unchanged. */
typedef struct {
    const mw_rows *rows; /* dense */
    double *max_codes;
    int64_t invalid_row, invalid_feature; /* outputs: the first negative, fractional or infinite value, or -1 */
} mw_max_codes_task;

#endif
