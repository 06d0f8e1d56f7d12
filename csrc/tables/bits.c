/* Packs binary columns into bits, fused with input validation. */
#include "../features/encoding.h"
#include "tasks.h"

/* Moves bit i of the lowest 16 to bit 2i. */
INLINE uint32_t spread_bits(uint32_t bits) {
    bits = (bits | bits << 8) & 0x00ff00ffu;
    bits = (bits | bits << 4) & 0x0f0f0f0fu;
    bits = (bits | bits << 2) & 0x33333333u;
    return (bits | bits << 1) & 0x55555555u;
}

/* Contract: mw_bits_task. */
size_t VARIANT(pack_bits)(void *argument, void *workspace) {
    mw_bits_task *task = argument;
    const mw_rows *rows = task->rows;
    arena memory = {workspace, 0};
    double *buffer = alloc_view_buffer(rows, &memory);
    if (!workspace) return memory.used;

    const int64_t d = rows->n_features, values_per_word = 32 / task->bits_per_value;
    const double *view[VIEW_BATCH];
    uint32_t *word = task->words, any_missing = 0;
    vreal minimum = splat(0), maximum = splat(0);
    for (int64_t i = 0; i < rows->n_rows; i++) {
        const double *row = get_next_row(rows, i, buffer, view);
        for (int64_t first = 0; first < d; first += values_per_word) {
            const int64_t count = min_int64(values_per_word, d - first);
            uint32_t present = 0, missing = 0;
            for (int64_t j = 0; j < count; j += LANES) {
                const vreal x = j + LANES <= count ? load(row + first + j) : load_partial(row + first + j, count - j);
                minimum = vmin(x, minimum), maximum = vmax(x, maximum);
                present |= mask_to_bits(less_than(splat(0), x)) << j;
                missing |= (mask_to_bits(less_than(x, splat(INFINITY))) ^ ALL_LANES) << j;
            }
            any_missing |= missing;
            *word++ = task->bits_per_value == 1 ? present : spread_bits(present) | spread_bits(missing) << 1;
        }
    }
    task->has_nan = any_missing != 0;
    task->has_invalid = mask_to_bits(less_than(minimum, splat(0)) | less_than(splat(0x1.fffffffffffffp1023), maximum));
    return 0;
}
