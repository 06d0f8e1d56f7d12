/* A block of input rows, as every kernel receives it. Kernels never write to it, and never read past the end of a
 * row. */
#ifndef MW_ROWS_H
#define MW_ROWS_H

#include <stdint.h>

typedef enum {
    MW_FLOAT32,
    MW_FLOAT64,
    MW_FLOAT16,
    MW_BOOL,
    MW_INT8,
    MW_INT16,
    MW_INT32,
    MW_INT64,
    MW_UINT8,
    MW_UINT16,
    MW_UINT32,
    MW_UINT64
} mw_type;

/* The values of one feature, in native byte order. `stride` is in bytes, and `data` may be unaligned. */
typedef struct {
    const char *data;
    int64_t stride;
    mw_type type;
} mw_column;

typedef struct {
    int64_t n_rows, n_features; /* n_features < 2^31 */

    /* Dense rows. If `is_row_major`, each row is an aligned, contiguous array of one type, and columns[0] describes
     * the whole matrix. Otherwise `columns` has one entry per feature. */
    const mw_column *columns;
    int is_row_major;

    /* CSR rows, if `columns` is NULL. The indices of a row are in range and distinct, but may be unsorted. */
    const int64_t *indptr;
    const int32_t *indices;
    const double *values;
    int64_t max_row_nnz;

    const double *weights; /* sample weights, or NULL if all are 1 */
    const double *scales;  /* NULL, or a factor per row that is applied when the row is read */
} mw_rows;

#endif
