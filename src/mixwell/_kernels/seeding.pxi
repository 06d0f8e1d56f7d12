# The state of one block of rows during k-means++.


def compute_pruning_thresholds(Centers candidates not None, Rows seeds, int64_t n_seeds, double scale):
    """For each of the first `n_seeds` seeds, the scaled squared radius within which no candidate is nearer.

    By the triangle inequality, the radius is half the distance to the nearest candidate. It is 0 without `seeds`.
    """
    cdef cnp.ndarray pruning_thresholds = new_zeros(cnp.NPY_FLOAT32, round_up(n_seeds, MW_TABLE_PADDING))
    if seeds is None:
        return pruning_thresholds
    cdef Rows seed_rows = seeds.slice_rows(0, n_seeds)
    cdef cnp.ndarray squared_distances = new_array(cnp.NPY_FLOAT64, n_seeds)
    cdef cnp.ndarray indices = new_array(cnp.NPY_INT32, n_seeds)
    cdef mw_rank_task task
    cdef int64_t i
    task.rows, task.packed, task.centers, task.n_best = candidates.get_matching(seed_rows), NULL, candidates.c, 1
    task.indices = <int32_t *>cnp.PyArray_DATA(indices)
    task.squared_distances = <double *>cnp.PyArray_DATA(squared_distances)
    run_kernel(dispatch_table.rank_centers, &task)
    for i in range(n_seeds):
        (<float *>cnp.PyArray_DATA(pruning_thresholds))[i] = <float>min(
            task.squared_distances[i] * scale * scale * 0.2499, 1e29
        )
    return pruning_thresholds


@cython.final
cdef class SeedDistances:
    """The scaled squared distance from each row of a block to its nearest seed, and their weighted sum."""

    cdef mw_seed_task c
    cdef int64_t n_rows
    cdef cnp.ndarray weights, nearest_seeds, candidate_masks, potentials
    cdef readonly cnp.ndarray closest
    cdef readonly double potential

    def __init__(self, Rows rows not None, double weight_scale):
        cdef int64_t n_padded = round_up(rows.c.n_rows, MW_ROW_PADDING)
        self.n_rows, self.weights = rows.c.n_rows, rows.weights
        self.closest, self.nearest_seeds = new_filled_floats(n_padded, INFINITY), new_zeros(cnp.NPY_INT32, n_padded)
        self.candidate_masks = new_array(cnp.NPY_UINT16, n_padded)
        self.potentials = new_zeros(cnp.NPY_FLOAT64, (n_padded + MW_CHUNK - 1) // MW_CHUNK)
        self.c.closest = <float *>cnp.PyArray_DATA(self.closest)
        self.c.nearest_seeds = <int32_t *>cnp.PyArray_DATA(self.nearest_seeds)
        self.c.candidate_masks = <uint16_t *>cnp.PyArray_DATA(self.candidate_masks)
        self.c.potentials = <double *>cnp.PyArray_DATA(self.potentials)
        self.c.weight_scale = 1 if rows.weights is None else weight_scale
        memset(self.c.candidate_masks, 0xFF, n_padded * sizeof(uint16_t))

    def score_candidates(
        self, Rows rows not None, PackedCenters candidates not None, QuantizedRows quantized,
        cnp.ndarray pruning_thresholds not None
    ):
        """Returns, for each slot, an estimate of how much its candidate would reduce the potential."""
        cdef cnp.ndarray gains = new_zeros(cnp.NPY_FLOAT64, candidates.c.n_slots)
        if rows.c.n_rows != self.n_rows or candidates.c.n_groups > 1:
            raise ValueError(f"Expected {self.n_rows} rows, and candidates in one group.")
        self.c.rows, self.c.packed = &rows.c, candidates.get_matching(rows, quantized, True)
        self.c.quantized = NULL if quantized is None else &quantized.c
        self.c.pruning_thresholds = <const float *>get_input_pointer(
            pruning_thresholds, cnp.NPY_FLOAT32, round_up(max(self.c.n_seeds, 1), MW_TABLE_PADDING)
        )
        self.c.gains = <double *>cnp.PyArray_DATA(gains)
        run_kernel(candidates.params.dispatch_table.score_candidates, &self.c)
        return gains

    def add_seed(
        self, Rows rows not None, QuantizationParams params not None, Centers seed not None, int64_t best_candidate
    ):
        """Adds `seed`, which is candidate `best_candidate` of the last `score_candidates`.

        Returns the number of exact distances that changed nothing, and whether all were finite.
        """
        if rows.c.n_rows != self.n_rows or seed.c.n_centers != 1 or best_candidate < 0:
            raise ValueError(f"Expected {self.n_rows} rows, one seed and best_candidate >= 0.")
        cdef int64_t i
        self.c.rows = seed.get_matching(rows)
        self.c.seed = seed.c
        self.c.scale = params.c.scale
        self.c.best_candidate = best_candidate
        run_kernel(params.dispatch_table.add_seed, &self.c)
        self.c.n_seeds += 1
        self.potential = 0
        for i in range(cnp.PyArray_SIZE(self.potentials)):
            self.potential += self.c.potentials[i]
        return self.c.counters.n_reranked, bool(self.c.counters.all_finite)

    def find_row(self, double target):
        """Returns the row at which the cumulative potential exceeds `target`, skipping rows that contribute 0."""
        cdef const double *weights = get_doubles(self.weights, self.n_rows)
        cdef int64_t i, chunk = 0, row = 0
        cdef double contribution, chunk_potential = 0
        for i in range(cnp.PyArray_SIZE(self.potentials)):
            if self.c.potentials[i] > 0:
                target -= chunk_potential
                chunk, chunk_potential = i, self.c.potentials[i]
                if target < chunk_potential:
                    break
        for i in range(chunk * MW_CHUNK, min((chunk + 1) * MW_CHUNK, self.n_rows)):
            contribution = self.c.closest[i] * self.c.weight_scale * (weights[i] if weights else 1)
            if contribution > 0:
                row, target = i, target - contribution
                if target < 0:
                    break
        return row
