/* The contract of the kernel behind exact k-means in one dimension. */
#ifndef MW_UNIVARIATE_TASKS_H
#define MW_UNIVARIATE_TASKS_H

#include <stdint.h>

/* find_segments: splits n increasing values with positive weights into the consecutive segments that minimize their
 * weighted squared deviations plus `penalty` for each segment.
 *
 * costs[j] is that minimum for the first j values, and starts[j] is the index at which their last segment starts. Both
 * have n + 1 entries. They are final up to index n_solved on entry, where costs[0] = starts[0] = 0. The kernel raises
 * n_solved to at least `stop`, which is at most n. */
typedef struct {
    int64_t n_values;
    const double *values, *weights;
    double penalty;
    int64_t n_solved, stop;
    double *costs;
    int64_t *starts;
} mw_segment_task;

#endif
