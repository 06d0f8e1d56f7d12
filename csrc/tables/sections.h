/* What each kind of section adds to the scores of a tile of rows, and to the sums.
 *
 * SIMD lanes are components. Each function does one of the two, by its constant argument `accumulates`: it adds
 * coefficients to `tile->values`, or adds `tile->values`, which are then weighted responsibilities, to the sums. */
#ifndef MW_SECTIONS_H
#define MW_SECTIONS_H

#include "../features/encoding.h"
#include "../vmath.h"
#include "tasks.h"

/* Columns are processed in groups, so that consecutive additions to one sum are far apart. */
enum { MAX_TILE_ROWS = 504, GROUP_COLUMNS = 8, NIBBLE_ENTRIES = 16, MAX_VECTORS = 4 };
enum { WORD_ENTRIES = GROUP_COLUMNS * NIBBLE_ENTRIES, RANGE_WIDTH = MAX_VECTORS * LANES };

typedef struct {
    int64_t first, n_rows, max_rows;
    int64_t width, stride; /* the number of components, rounded up to whole vectors; the stride of the entries */
    double *values;        /* n_rows x width */
    const double *coefficients;
    double *sums;
} row_tile;

/* A section's part of the workspace. */
typedef struct {
    int64_t *offsets; /* MW_SECTION_CODES: d x max_rows positions of the tile's entries */
    /* MW_SECTION_BITS: the coefficients and the sums of each value of each 4 bits, so that one lookup covers up to
     * four columns. They are ordered by word, range of RANGE_WIDTH components, nibble, value and component. */
    double *nibble_coefficients, *nibble_sums;
    double *buffer; /* MW_SECTION_COUNTS: for dense rows */
    int32_t *nonzero_columns;
} section_workspace;

/* Applies `count` entries to n_vectors <= MAX_VECTORS vectors of one row of the tile. */
INLINE void apply_entries(double *values, const double *coefficients, double *sums, const int64_t *offsets,
                          const int64_t step, const int64_t count, const int n_vectors, const int accumulates) {
    vreal row[MAX_VECTORS];
    UNROLL for (int v = 0; v < n_vectors; v++) row[v] = load(values + v * LANES);
    for (int64_t j = 0; j < count; j++) {
        const int64_t offset = offsets[j * step];
        UNROLL for (int v = 0; v < n_vectors; v++) {
            if (accumulates) store(sums + offset + v * LANES, load(sums + offset + v * LANES) + row[v]);
            else row[v] += load(coefficients + offset + v * LANES);
        }
    }
    if (accumulates) return;
    UNROLL for (int v = 0; v < n_vectors; v++) store(values + v * LANES, row[v]);
}

/* Calls function(..., c, n_vectors, accumulates), with a constant n_vectors, on ranges that cover `width`. */
#define FOR_EACH_VECTOR_RANGE(width, accumulates, function, ...)      \
    for (int64_t c = 0; c < (width); c += RANGE_WIDTH) {              \
        switch (((width) - c) / LANES) {                              \
        case 1: function(__VA_ARGS__, c, 1, accumulates); break;      \
        case 2: function(__VA_ARGS__, c, 2, accumulates); break;      \
        case 3: function(__VA_ARGS__, c, 3, accumulates); break;      \
        default: function(__VA_ARGS__, c, MAX_VECTORS, accumulates);  \
        }                                                             \
    }

/* ---- MW_SECTION_CODES ---- */

INLINE void find_code_offsets(const mw_section *section, const row_tile *tile, int64_t *offsets) {
    double buffer[MAX_TILE_ROWS];
    for (int64_t j = 0; j < section->n_columns; j++, offsets += tile->max_rows) {
        const double *codes = view_column(section->rows, j, tile->first, tile->n_rows, buffer);
        const vreal first_entry = splat((double)(section->first_entry + section->entry_offsets[j]));
        const vreal size = splat((double)(section->entry_offsets[j + 1] - section->entry_offsets[j]));
        for (int64_t i = 0; i < tile->n_rows; i += LANES) {
            const vreal x = i + LANES <= tile->n_rows ? load(codes + i) : load_partial(codes + i, tile->n_rows - i);
            const vreal fraction = (x + ROUNDING_BIAS) - ROUNDING_BIAS - x;
            const vmask is_integer = equal_int((vint)fraction, splat_int(0));
            const vmask is_valid = less_than(splat(-1), x) & less_than(x, size) & is_integer;
            const vreal offset = blend(is_valid, x + first_entry, splat(MW_ZERO_ENTRY)) * (double)tile->stride;
            store_int(offsets + i, (vint)(offset + ROUNDING_BIAS) - (vint)splat(ROUNDING_BIAS));
        }
    }
}

INLINE void apply_code_group(const row_tile tile, const int64_t *offsets, int64_t count, int64_t c,
                             const int n_vectors, const int accumulates) {
    for (int64_t i = 0; i < tile.n_rows; i++) {
        apply_entries(tile.values + i * tile.width + c, tile.coefficients + c, accumulates ? tile.sums + c : NULL,
                      offsets + i, tile.max_rows, count, n_vectors, accumulates);
    }
}

INLINE void apply_codes(const mw_section *section, const row_tile *tile, int64_t *offsets, const int accumulates) {
    if (!accumulates) find_code_offsets(section, tile, offsets);
    for (int64_t j = 0; j < section->n_columns; j += GROUP_COLUMNS, offsets += GROUP_COLUMNS * tile->max_rows) {
        const int64_t count = min_int64(GROUP_COLUMNS, section->n_columns - j);
        FOR_EACH_VECTOR_RANGE(tile->width, accumulates, apply_code_group, *tile, offsets, count)
    }
}

/* ---- MW_SECTION_BITS ---- */

INLINE int64_t count_nibble_entries(const mw_section *section) {
    return mw_count_words(section->n_columns, section->bits_per_value) * WORD_ENTRIES;
}

/* Fills `nibbles` with sums of the columns' coefficients, or adds the sums in `nibbles` to those of the columns. */
INLINE void convert_nibbles_of(const mw_section *section, const row_tile tile, double *nibbles, const int bits,
                               const int accumulates) {
    const int n_slots = 4 / bits;
    for (int64_t index = 0; index < count_nibble_entries(section) / NIBBLE_ENTRIES; index++) {
        for (int64_t c = 0; c < tile.width; c += LANES) {
            const int64_t range = c / RANGE_WIDTH * RANGE_WIDTH, step = min_int64(RANGE_WIDTH, tile.width - range);
            double *entries = nibbles + (index / GROUP_COLUMNS * tile.width + range) * WORD_ENTRIES +
                              index % GROUP_COLUMNS * NIBBLE_ENTRIES * step + c - range;
            int64_t offsets[4][2];
            vreal terms[4][2];
            UNROLL for (int slot = 0; slot < n_slots; slot++) {
                const int64_t j = index * n_slots + slot;
                UNROLL for (int x = 0; x < 2; x++) {
                    const int64_t entry = j < section->n_columns ? section->first_entry + 2 * j + x : MW_ZERO_ENTRY;
                    offsets[slot][x] = entry * tile.stride + c;
                    terms[slot][x] = load((accumulates ? tile.sums : tile.coefficients) + offsets[slot][x]);
                }
            }
            UNROLL for (int nibble = 0; nibble < NIBBLE_ENTRIES; nibble++) {
                double *entry = entries + nibble * step;
                vreal value = accumulates ? load(entry) : splat(0);
                UNROLL for (int slot = 0; slot < n_slots; slot++) {
                    const int x = nibble >> slot * bits & ((1 << bits) - 1);
                    if (x < 2 && accumulates) terms[slot][x & 1] += value;
                    if (x < 2 && !accumulates) value += terms[slot][x & 1];
                }
                if (!accumulates) store(entry, value);
            }
            if (!accumulates) continue;
            UNROLL for (int slot = 0; slot < n_slots; slot++) {
                UNROLL for (int x = 0; x < 2; x++) store(tile.sums + offsets[slot][x], terms[slot][x]);
            }
        }
    }
}

INLINE void convert_nibbles(const mw_section *section, const row_tile tile, double *nibbles, const int accumulates) {
    if (section->bits_per_value == 1) convert_nibbles_of(section, tile, nibbles, 1, accumulates);
    else convert_nibbles_of(section, tile, nibbles, 2, accumulates);
}

INLINE void apply_word(const row_tile tile, const uint32_t *words, int64_t n_words, double *nibbles, int64_t c,
                       const int n_vectors, const int accumulates) {
    double *table = nibbles + c * WORD_ENTRIES;
    for (int64_t i = 0; i < tile.n_rows; i++) {
        const uint32_t word = words[i * n_words];
        int64_t offsets[GROUP_COLUMNS];
        UNROLL for (int j = 0; j < GROUP_COLUMNS; j++) {
            offsets[j] = (j * NIBBLE_ENTRIES + (word >> 4 * j & 15)) * (n_vectors * LANES);
        }
        apply_entries(tile.values + i * tile.width + c, table, table, offsets, 1, GROUP_COLUMNS, n_vectors,
                      accumulates);
    }
}

INLINE void apply_bits(const mw_section *section, const row_tile *tile, double *nibbles, const int accumulates) {
    const int64_t n_words = mw_count_words(section->n_columns, section->bits_per_value);
    for (int64_t j = 0; j < n_words; j++, nibbles += WORD_ENTRIES * tile->width) {
        const uint32_t *words = section->words + tile->first * n_words + j;
        FOR_EACH_VECTOR_RANGE(tile->width, accumulates, apply_word, *tile, words, n_words, nibbles)
    }
}

/* ---- MW_SECTION_COUNTS ---- */

/* The values are x[pos] if `is_csr`, and otherwise x[columns[pos]]. */
INLINE void apply_row_counts(const row_tile tile, double *values, int64_t first_offset, const int32_t *columns,
                             const double *x, int64_t count, const int is_csr, const int accumulates) {
    for (int64_t c = 0; c < tile.width; c += LANES) {
        vreal row = load(values + c);
        for (int64_t pos = 0; pos < count; pos++) {
            const double value = x[is_csr ? pos : columns[pos]];
            const int64_t offset = first_offset + columns[pos] * tile.stride + c;
            if (!(value > 0)) continue;
            if (accumulates) store(tile.sums + offset, muladd(row, splat(value), load(tile.sums + offset)));
            else row = muladd(load(tile.coefficients + offset), splat(value), row);
        }
        if (!accumulates) store(values + c, row);
    }
}

INLINE void apply_counts(const mw_section *section, const row_tile *tile, const section_workspace *space,
                         const int accumulates) {
    const mw_rows *rows = section->rows;
    const mw_features features = {MW_VALUES, 0, NULL, NULL};
    const int64_t first_offset = section->first_entry * tile->stride;
    const double *view[VIEW_BATCH];
    for (int64_t i = 0; i < tile->n_rows; i++) {
        double *values = tile->values + i * tile->width;
        if (!rows->columns) {
            const int64_t start = rows->indptr[tile->first + i], count = rows->indptr[tile->first + i + 1] - start;
            apply_row_counts(*tile, values, first_offset, rows->indices + start, rows->values + start, count, 1,
                             accumulates);
            continue;
        }
        if (i % VIEW_BATCH == 0) {
            view_rows(rows, tile->first + i, NULL, min_int64(VIEW_BATCH, tile->n_rows - i), space->buffer, view);
        }
        const double *x = view[i % VIEW_BATCH];
        const int64_t count = find_nonzero_entries(&features, x, section->n_columns, space->nonzero_columns);
        apply_row_counts(*tile, values, first_offset, space->nonzero_columns, x, count, 0, accumulates);
    }
}

/* ---- MW_SECTION_POISSON and MW_SECTION_NORMAL ---- */

INLINE void apply_numbers(const mw_section *section, const row_tile tile, const int is_normal, const int accumulates) {
    const int64_t plane = section->n_columns * tile.stride;
    double buffer[MAX_TILE_ROWS];
    for (int64_t j = 0; j < section->n_columns; j++) {
        const double *x = view_column(section->rows, j, tile.first, tile.n_rows, buffer);
        for (int64_t c = 0; c < tile.width; c += LANES) {
            const int64_t offset = (section->first_entry + j) * tile.stride + c;
            const vreal constant = load(tile.coefficients + offset), second = load(tile.coefficients + offset + plane);
            const vreal scale = is_normal ? load(tile.coefficients + offset + 2 * plane) : splat(0);
            vreal moments[3] = {splat(0), splat(0), splat(0)};
            for (int64_t i = 0; i < tile.n_rows; i++) {
                if (x[i] != x[i]) continue;
                double *values = tile.values + i * tile.width + c;
                const vreal row = load(values), y = is_normal ? x[i] - second : splat(x[i]);
                if (accumulates) {
                    moments[0] += row, moments[1] += row * y, moments[2] = muladd(row * y, y, moments[2]);
                } else if (is_normal) {
                    store(values, row + muladd(y * scale, -(y * scale), constant));
                } else {
                    store(values, row + muladd(y, blend(less_than(splat(0), y), second, splat(0)), constant));
                }
            }
            if (!accumulates) continue;
            UNROLL for (int order = 0; order < 2 + is_normal; order++) {
                double *sums = tile.sums + offset + order * plane;
                store(sums, load(sums) + moments[order]);
            }
        }
    }
}

INLINE void apply_section(const mw_section *section, const row_tile *tile, const section_workspace *space,
                          const int accumulates) {
    switch (section->kind) {
    case MW_SECTION_CODES: apply_codes(section, tile, space->offsets, accumulates); break;
    case MW_SECTION_BITS:
        apply_bits(section, tile, accumulates ? space->nibble_sums : space->nibble_coefficients, accumulates);
        break;
    case MW_SECTION_COUNTS: apply_counts(section, tile, space, accumulates); break;
    case MW_SECTION_POISSON: apply_numbers(section, *tile, 0, accumulates); break;
    case MW_SECTION_NORMAL: apply_numbers(section, *tile, 1, accumulates); break;
    }
}

#endif
