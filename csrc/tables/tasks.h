/* Contracts of the kernels for tables whose columns are independent within each component. All are float64. */
#ifndef MW_TABLE_TASKS_H
#define MW_TABLE_TASKS_H

#include "../rows.h"

/* A model is a matrix of coefficients with a column for each component, and its statistics are a matrix of sums with
 * the same shape. Each row of these matrices is an entry. They begin with the following entries. */
typedef enum mw_entry {
    MW_WEIGHT_ENTRY,   /* coefficients: the log weights. Sums: the weight of each component. */
    MW_CONSTANT_ENTRY, /* coefficients: added to every score. Sums: the log-likelihood of each mixture. */
    MW_ZERO_ENTRY,     /* coefficients: 0. Sums: unspecified. Missing codes refer to it. */
    MW_TOP_ENTRY,      /* sums: the total log of the highest responsibility in each mixture */
    MW_HEADER_ENTRIES
} mw_entry;

/* What the value x of column j, of d, adds to a score, and what it adds to the sums for a weighted responsibility r.
 * c and s are the coefficients and the sums from the section's first entry on. NaN adds nothing. */
typedef enum mw_section_kind {
    /* c[e] and s[e] += r, for e = entry_offsets[j] + x, if x is an integer and entry_offsets[j] <= e <
     * entry_offsets[j + 1]. */
    MW_SECTION_CODES,
    MW_SECTION_BITS,    /* c[2j + x] and s[2j + x] += r, for x < 2 in the output of pack_bits */
    MW_SECTION_COUNTS,  /* x c[j] and s[j] += r x, for x > 0. The rows may be CSR. */
    MW_SECTION_POISSON, /* c[j] + x c[d + j], in which 0 * inf is 0; s[j] += r and s[d + j] += r x */
    /* c[j] - (c[2d + j] y)^2, for y = x - c[d + j]; s[j] += r, s[d + j] += r y and s[2d + j] += r y^2 */
    MW_SECTION_NORMAL,
} mw_section_kind;

/* The columns of one family. */
typedef struct {
    mw_section_kind kind;
    int64_t first_entry, n_columns;
    const mw_rows *rows;          /* dense and unscaled, unless stated above; unused by MW_SECTION_BITS */
    const int64_t *entry_offsets; /* MW_SECTION_CODES: d + 1 non-decreasing values from 0, all below 2^31 */
    const uint32_t *words;        /* MW_SECTION_BITS */
    int bits_per_value;           /* MW_SECTION_BITS */
} mw_section;

/* run_table_pass: the score of a row in a component is the constant entry plus the terms of all sections.
 *
 * If `scores` is not NULL, it only writes those. Otherwise it runs the E step of `n_mixtures` mixtures, each of k
 * consecutive components, and adds to `sums`. The responsibilities of a row whose scores are all -inf are the weights
 * of the components, and its log-likelihood is -inf. A row of weight 0 adds nothing, if its values are finite. */
typedef struct {
    const mw_section *sections;
    int64_t n_sections, n_rows, n_components, n_mixtures;
    int64_t stride;             /* of the entries: a multiple of 8, at least k * n_mixtures */
    const double *coefficients; /* n_entries x stride, with finite padding */
    const double *weights;      /* n, or NULL if all are 1 */
    const int32_t *known;       /* n, or NULL: the only component that a row may belong to, or -1 */
    double *sums;               /* n_entries x stride; the padding is unspecified */
    double *scores;             /* n x (k * n_mixtures) */
} mw_table_task;

/* pack_bits: writes 1 for each value above 0, 0 for each 0 and, if bits_per_value is 2, 2 for each NaN. Column j is at
 * bit j * bits_per_value of its row, which is padded with zeros to a whole number of words. */
typedef struct {
    const mw_rows *rows; /* dense */
    int bits_per_value;  /* 1 or 2 */
    uint32_t *words;
    int has_nan, has_invalid; /* outputs; a negative or infinite value is invalid */
} mw_bits_task;

static inline int64_t mw_count_words(int64_t n_columns, int bits_per_value) {
    return (n_columns * bits_per_value + 31) / 32;
}

#endif
