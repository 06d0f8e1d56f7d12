/* A candidate is a center that the prefilter cannot prove to be farther from a row than the row's current best
 * center. Candidates are buffered until all groups have been scanned. By then the tightened upper bounds prune most
 * of them, and the rest are reranked by exact distance. */
#ifndef MW_CANDIDATES_H
#define MW_CANDIDATES_H

#include "prefilter.h"

enum { CHUNK_VECTORS = MW_CHUNK / LANES };

typedef struct {
    mw_assign_counters *counters;

    /* Indexed by row within the chunk. `lower` has n_padded entries per group, and bounds the distances to all
     * centers of the group except the best center and the buffered candidates. */
    int64_t n_padded;
    int32_t *labels, *best_slots; /* the best center, and its slot */
    float *upper, *best_lower;    /* bounds on the distance to the best center */
    float *lower;
    /* One bit per row: whether the exact distance to its best center is needed. */
    uint16_t needs_rerank[CHUNK_VECTORS];

    int64_t n_candidates, capacity;
    int32_t *candidate_rows, *candidate_slots;
    float *candidate_lower;

    int32_t *rerank_rows, *centers;
    double *best_distances, *squared_distances, *buffer;
} candidate_state;

/* Rounds `bounds` down and stores `epoch_tags` in their low bits. The minimum, which is too small to prune anything,
 * avoids subnormal numbers. */
INLINE vreal tag_bounds(vreal bounds, vint epoch_tags) {
    return (vreal)(((vint)vmax(bounds * (1 - 0x1p-19f), splat(1e-5f / MAX_DISTANCE)) & -MW_EPOCHS) | epoch_tags);
}

/* Allocates the state for chunks of `size` rows. If task->upper is NULL, this includes temporary labels and bounds. */
#define alloc_candidate_state VARIANT(alloc_candidate_state)
candidate_state alloc_candidate_state(mw_assign_task *task, int64_t size, arena *memory);

/* Scores the first `count` rows of c->row_indices against group g, which ends at slot `end`. Buffers their
 * candidates, and recomputes their lower bounds for that group. */
#define find_candidates VARIANT(find_candidates)
void find_candidates(candidate_state *state, chunk *c, int64_t count, const slot_margins *margins, int64_t g,
                     int64_t end);

/* Sets each row's best center to the nearest of that center and its candidates, by exact distance, and empties the
 * buffer. If `is_final`, a non-finite best distance clears counters->all_finite. */
#define rerank_candidates VARIANT(rerank_candidates)
void rerank_candidates(candidate_state *state, const chunk *c, int is_final);

#endif
