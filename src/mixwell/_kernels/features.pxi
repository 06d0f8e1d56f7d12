# Counts of encoded features by class, and their products with a coefficient matrix.


@cython.final
cdef class Features:
    """An encoding of rows of `n_features` values as vectors of `n_entries` values: see mw_encoding."""

    cdef mw_features c
    cdef int64_t n_features
    cdef cnp.ndarray center, entry_offsets
    cdef readonly int64_t n_entries
    cdef readonly bint use_float64

    def __init__(self, int64_t n_features, threshold=None, cnp.ndarray center=None, cnp.ndarray sizes=None,
                 bint use_float64=True):
        """`threshold` binarizes the values. `sizes`, the category count of each feature, one-hot encodes them."""
        self.n_features = self.n_entries = n_features
        self.center, self.use_float64 = center, use_float64
        self.c = mw_features(MW_VALUES, 0, get_input_pointer(center, get_real_type(use_float64), n_features), NULL)
        if threshold is not None:
            self.c.encoding, self.c.threshold = MW_BINARY, threshold
        if sizes is not None:
            if not 0 <= sizes.min() <= sizes.sum(dtype=float) < 2**31:
                raise ValueError("sizes must be non-negative, and their sum must be below 2**31.")
            self.entry_offsets = np.concatenate([[0], sizes.cumsum()], dtype=np.int64)
            self.c.entry_offsets = <const int64_t *>get_input_pointer(self.entry_offsets, cnp.NPY_INT64, n_features + 1)
            self.c.encoding, self.n_entries = MW_CODES, self.c.entry_offsets[n_features]

    cpdef bint is_indexed(self, Rows rows) except -1:
        """Whether `rows` are CSR or one-hot encoded. Their counts are then n_entries x k, else k x n_entries."""
        cdef bint indexed = rows.get_checked(self.n_features, self.c.encoding == MW_CODES).columns == NULL
        indexed |= self.c.encoding == MW_CODES
        if indexed and (self.c.center != NULL or not self.use_float64):
            raise ValueError("Sparse or one-hot encoded rows require use_float64=True and center=None.")
        return indexed

    cdef int64_t get_panel_width(self) noexcept:
        return MW_PANEL_VECTORS * dispatch_table.float_lanes // (1 + self.use_float64)

    def pack_panels(self, cnp.ndarray coefficients not None):
        """Returns the `panels` of `multiply`, for the current instruction set."""
        width, (d, k) = self.get_panel_width(), (<object>coefficients).shape
        panels = np.zeros((round_up(k, width) // width, d, width), coefficients.dtype)
        for index, panel in enumerate(panels):
            panel[:, : k - index * width] = coefficients[:, index * width : (index + 1) * width]
        return panels

    def multiply(self, Rows rows not None, cnp.ndarray coefficients not None, cnp.ndarray panels=None):
        """Returns the encoded rows times `coefficients`, which is n_entries x k. `panels` only saves time."""
        cdef int64_t k = (<object>coefficients).shape[1]
        cdef cnp.ndarray out = new_array(get_real_type(self.use_float64), rows.c.n_rows * k)
        coefficients = ensure_c_array(coefficients)
        cdef mw_multiply_task task = mw_multiply_task(
            &rows.c, self.c, k, get_input_pointer(coefficients, get_real_type(self.use_float64), self.n_entries * k),
            cnp.PyArray_DATA(out), NULL
        )
        if panels is not None and (<object>panels).shape[2] == self.get_panel_width():
            task.panels = get_input_pointer(
                panels, get_real_type(self.use_float64), self.n_entries * round_up(k, self.get_panel_width())
            )
        if self.is_indexed(rows):
            run_kernel(dispatch_table.multiply_sparse, &task)
        else:
            run_kernel(dispatch_table.multiply_dense[self.use_float64], &task)
        return out.reshape(rows.c.n_rows, k)

    def count(self, Rows rows not None, cnp.ndarray labels not None, cnp.ndarray counts not None):
        """Adds each encoded row to the counts of its class. Returns whether any value was negative."""
        cdef int64_t k = (<object>counts).shape[self.is_indexed(rows)]
        if not self.use_float64:
            raise ValueError("count requires use_float64=True.")
        cdef mw_count_task task = mw_count_task(
            &rows.c, self.c, k, get_checked_indices(labels, rows.c.n_rows, 0, k),
            <double *>get_output_pointer(counts, cnp.NPY_FLOAT64, self.n_entries * k), 0,
        )
        run_kernel(dispatch_table.count_features, &task)
        return bool(task.has_negative)


def find_max_codes(Rows rows not None):
    """Returns each feature's maximum (-1 if all NaN), and the (row, feature) of an invalid code or None."""
    cdef cnp.ndarray max_codes = np.full(rows.c.n_features, -1.0)
    cdef mw_max_codes_task task = mw_max_codes_task(
        rows.get_checked(rows.c.n_features, True), <double *>cnp.PyArray_DATA(max_codes), -1, -1
    )
    run_kernel(dispatch_table.find_max_codes, &task)
    return max_codes, None if task.invalid_row < 0 else (task.invalid_row, task.invalid_feature)
