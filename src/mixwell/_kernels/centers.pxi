# K-means centers, and the exact distances to them.


@cython.final
cdef class Centers:
    """A view of k x d float64 centers. With `sparse`, call `refresh` after changing `values` to update `norms`."""

    cdef mw_centers c
    cdef int64_t n_features
    cdef readonly cnp.ndarray values, norms

    def __init__(self, cnp.ndarray values not None, bint sparse):
        self.c.n_centers, self.n_features = (<object>values).shape
        self.values = ensure_c_array(values)
        self.c.values = get_doubles(self.values, self.c.n_centers * self.n_features)
        if sparse:
            self.norms = new_array(cnp.NPY_FLOAT64, self.c.n_centers)
            self.c.norms = <const double *>cnp.PyArray_DATA(self.norms)
            self.refresh(0, self.c.n_centers)

    def __len__(self):
        return self.c.n_centers

    def fits_float32(self):
        """Whether all values are exactly representable in float32."""
        cdef int64_t i, n_rounded = 0
        for i in range(self.c.n_centers * self.n_features):
            n_rounded += <double><float>self.c.values[i] != self.c.values[i]
        return n_rounded == 0

    def refresh(self, int64_t first, int64_t last):
        if self.norms is not None:
            selected = self.values[first:last]
            np.einsum("ij,ij->i", selected, selected, out=self.norms[first:last])

    cdef const mw_rows *get_matching(self, Rows rows) except NULL:
        if rows.c.columns == NULL and self.c.norms == NULL:
            raise ValueError("Sparse rows require Centers(sparse=True).")
        return rows.get_checked(self.n_features)

    def compute_squared_distances(self, Rows rows not None, cnp.ndarray labels not None):
        """Returns the squared distance from each row i to center labels[i]."""
        cdef int64_t n = rows.c.n_rows
        cdef cnp.ndarray squared_distances = new_array(cnp.NPY_FLOAT64, n)
        cdef mw_distance_task task = mw_distance_task(
            self.get_matching(rows), self.c, NULL, get_checked_indices(labels, n, 0, self.c.n_centers), n,
            <double *>cnp.PyArray_DATA(squared_distances),
        )
        run_kernel(dispatch_table.compute_squared_distances, &task)
        return squared_distances

    def assign(self, Rows rows not None, cnp.ndarray labels not None, bint use_float64):
        """Writes the nearest centers to `labels`, without the prefilter. Returns whether all distances are finite.

        Unless `use_float64`, the centers must be exactly representable in float32.
        """
        cdef mw_direct_task task = mw_direct_task(
            rows.get_checked(self.n_features, True), self.c,
            <int32_t *>get_output_pointer(labels, cnp.NPY_INT32, rows.c.n_rows), 0
        )
        run_kernel(dispatch_table.assign_direct[use_float64 or not rows.fits_float32], &task)
        return bool(task.all_finite)

    def rank(
        self, Rows rows not None, cnp.ndarray indices not None, cnp.ndarray squared_distances not None,
        PackedCenters packed=None
    ):
        """Writes the nearest centers, sorted, to two n x n_best arrays. Returns whether the distances are finite."""
        cdef mw_rank_task task
        task.rows = self.get_matching(rows)
        task.centers = self.c
        task.packed = NULL
        task.n_best = (<object>indices).shape[1]
        if not 1 <= task.n_best <= self.c.n_centers:
            raise ValueError(f"indices must have between 1 and {self.c.n_centers} columns, got {task.n_best}.")
        if packed is not None:
            if packed.centers is not self or packed.c.n_groups > 1:
                raise ValueError("packed must hold these centers, in one group.")
            task.packed = packed.get_matching(rows, None)
        task.indices = <int32_t *>get_output_pointer(indices, cnp.NPY_INT32, rows.c.n_rows * task.n_best)
        task.squared_distances = <double *>get_output_pointer(
            squared_distances, cnp.NPY_FLOAT64, rows.c.n_rows * task.n_best
        )
        run_kernel(dispatch_table.rank_centers if packed is None else packed.params.dispatch_table.rank_centers, &task)
        return bool(task.counters.all_finite)

    def transform_sparse(
        self, Rows rows not None, cnp.ndarray by_feature not None, bint cosine, cnp.ndarray out not None
    ):
        if rows.c.columns != NULL:
            raise ValueError("Expected sparse rows.")
        cdef mw_transform_task task
        task.rows, task.centers, task.cosine = self.get_matching(rows), self.c, cosine
        task.by_feature = get_doubles(by_feature, self.n_features * self.c.n_centers)
        task.out = get_output_pointer(out, cnp.NPY_FLOAT64, rows.c.n_rows * self.c.n_centers)
        run_kernel(dispatch_table.transform_sparse, &task)
        return bool(task.all_finite)
