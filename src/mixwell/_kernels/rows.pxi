# Blocks of input rows.

TYPE_CODES = {
    np.dtype(name): code
    for code, name in enumerate(["f4", "f8", "f2", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
}


cdef int64_t count_descents(const int32_t *indices, int64_t count, uint32_t end) except -1:
    """Counts the i with indices[i] <= indices[i - 1]. Raises ValueError unless all indices are in [0, end)."""
    cdef int64_t first, pos, total = 0
    cdef uint32_t n_descents, out_of_range = count > 0 and <uint32_t>indices[0] >= end
    with nogil:
        for first in range(1, count, 1 << 20):  # 32-bit sums vectorize
            n_descents = 0
            for pos in range(first, min(first + (1 << 20), count)):
                n_descents += indices[pos] <= indices[pos - 1]
                out_of_range |= <uint32_t>indices[pos] >= end
            total += n_descents
    if out_of_range:
        raise ValueError(f"The sparse matrix X has an index out of range: it has {end} columns.")
    return total


@cython.final
cdef class Rows:
    """A read-only view of dense or CSR rows, which the kernels read without copying."""

    cdef mw_rows c
    cdef cnp.ndarray descriptors
    cdef object owners
    cdef readonly cnp.ndarray weights, scales
    cdef readonly bint fits_float32

    cdef mw_column *alloc_columns(self, int64_t n_columns):
        self.descriptors = new_array(cnp.NPY_UINT8, n_columns * sizeof(mw_column))
        self.c.columns = <mw_column *>cnp.PyArray_DATA(self.descriptors)
        return <mw_column *>self.c.columns

    @staticmethod
    def from_array(cnp.ndarray array not None):
        if cnp.PyArray_NDIM(array) != 2:
            raise ValueError(f"array must be 2-D, got {cnp.PyArray_NDIM(array)} dimensions.")
        cdef Rows rows = Rows.__new__(Rows)
        cdef mw_type code = TYPE_CODES[array.dtype]
        cdef int64_t j, step = cnp.PyArray_STRIDE(array, 1)
        rows.owners = array
        rows.c.n_rows, rows.c.n_features = cnp.PyArray_DIM(array, 0), cnp.PyArray_DIM(array, 1)
        rows.c.is_row_major = cnp.PyArray_ISALIGNED(array) and (
            step == cnp.PyArray_ITEMSIZE(array) or rows.c.n_features == 1
        )
        rows.fits_float32 = code == MW_FLOAT32 or cnp.PyArray_ITEMSIZE(array) <= 2
        cdef mw_column *columns = rows.alloc_columns(1 if rows.c.is_row_major else rows.c.n_features)
        for j in range(1 if rows.c.is_row_major else rows.c.n_features):
            columns[j] = mw_column(cnp.PyArray_BYTES(array) + j * step, cnp.PyArray_STRIDE(array, 0), code)
        return rows

    @staticmethod
    def from_columns(list arrays not None):
        cdef Rows rows = Rows.__new__(Rows)
        cdef mw_column *columns = rows.alloc_columns(len(arrays))
        cdef cnp.ndarray array
        rows.owners = tuple(arrays)
        rows.c.n_rows, rows.c.n_features, rows.fits_float32 = len(arrays[0]), len(arrays), True
        for j, array in enumerate(arrays):
            if (<object>array).shape != (rows.c.n_rows,):
                raise ValueError(f"Column {j} has shape {(<object>array).shape}, expected ({rows.c.n_rows},).")
            columns[j] = mw_column(cnp.PyArray_BYTES(array), cnp.PyArray_STRIDE(array, 0), TYPE_CODES[array.dtype])
            rows.fits_float32 &= columns[j].type == MW_FLOAT32 or cnp.PyArray_ITEMSIZE(array) <= 2
        return rows

    @staticmethod
    def from_csr(cnp.ndarray indptr not None, cnp.ndarray indices not None, cnp.ndarray values not None, n_features):
        """Returns None if a row has duplicate indices."""
        cdef Rows rows = Rows.__new__(Rows)
        cdef int64_t i, pos, size = len(values), n_unsorted = 0
        rows.owners = indptr, indices, values
        rows.c.n_rows, rows.c.n_features = len(indptr) - 1, n_features
        rows.c.indptr = <const int64_t *>get_input_pointer(indptr, cnp.NPY_INT64, rows.c.n_rows + 1)
        rows.c.indices = <const int32_t *>get_input_pointer(indices, cnp.NPY_INT32, size)
        rows.c.values = get_doubles(values, size)
        for i in range(rows.c.n_rows):
            if not 0 <= rows.c.indptr[i] <= rows.c.indptr[i + 1] <= size:
                raise ValueError(
                    f"The sparse matrix X has an invalid indptr: it must be non-decreasing, in [0, {size}]."
                )
            rows.c.max_row_nnz = max(rows.c.max_row_nnz, rows.c.indptr[i + 1] - rows.c.indptr[i])
        # If the indices of each row are sorted, all descents are at row boundaries.
        n_unsorted = count_descents(
            rows.c.indices + rows.c.indptr[0], rows.c.indptr[rows.c.n_rows] - rows.c.indptr[0], n_features
        )
        for i in range(rows.c.n_rows):
            pos = rows.c.indptr[i]
            if rows.c.indptr[0] < pos < rows.c.indptr[i + 1]:
                n_unsorted -= rows.c.indices[pos] <= rows.c.indices[pos - 1]
        return None if n_unsorted and rows.has_duplicate_indices() else rows

    cdef bint has_duplicate_indices(self) except -1:
        cdef cnp.ndarray last_row_array = new_zeros(cnp.NPY_INT64, self.c.n_features)
        cdef int64_t *last_row = <int64_t *>cnp.PyArray_DATA(last_row_array)
        cdef int64_t i, pos, n_duplicates = 0
        with nogil:
            for i in range(1, self.c.n_rows + 1):
                for pos in range(self.c.indptr[i - 1], self.c.indptr[i]):
                    n_duplicates += last_row[self.c.indices[pos]] == i
                    last_row[self.c.indices[pos]] = i
        return n_duplicates > 0

    def slice_rows(self, int64_t start, int64_t stop, cnp.ndarray weights=None, cnp.ndarray scales=None):
        """A view of rows [start, stop), with optional per-row sample `weights` and scale factors."""
        if not 0 <= start <= stop <= self.c.n_rows:
            raise ValueError(f"Rows [{start}, {stop}) are out of bounds for {self.c.n_rows} rows.")
        cdef Rows rows = Rows.__new__(Rows)
        cdef mw_column *columns
        cdef int64_t j, n_columns = 1 if self.c.is_row_major else self.c.n_features
        rows.c, rows.owners, rows.weights, rows.scales = self.c, self.owners, weights, scales
        rows.fits_float32 = self.fits_float32 and scales is None
        rows.c.n_rows = stop - start
        rows.c.weights, rows.c.scales = get_doubles(weights, stop - start), get_doubles(scales, stop - start)
        if self.c.columns == NULL:
            rows.c.indptr += start
            return rows
        columns = rows.alloc_columns(n_columns)
        for j in range(n_columns):
            columns[j] = self.c.columns[j]
            columns[j].data += start * columns[j].stride
        return rows

    def __len__(self):
        return self.c.n_rows

    @property
    def n_features(self):
        return self.c.n_features

    cdef bint is_row_major_as(self, mw_type code) noexcept:
        return self.c.is_row_major and self.c.columns[0].type == code and self.c.scales == NULL

    @property
    def is_row_major(self):
        return bool(self.c.is_row_major)

    @property
    def is_compact(self):
        """Whether the rows are row-major, and not a few columns of a much wider array."""
        if not self.c.is_row_major:
            return False
        return self.c.n_features >= 64 or abs(self.c.columns[0].stride) <= 16 * self.c.n_features

    @property
    def is_row_major_float32(self):
        return self.is_row_major_as(MW_FLOAT32)

    @property
    def is_row_major_uint8(self):
        return self.is_row_major_as(MW_UINT8)

    @property
    def smallest_dtype(self):
        """The smallest single dtype that stores these dense rows without changing the values that kernels read."""
        cdef int64_t j
        cdef mw_type code = self.get_checked(self.c.n_features, True).columns[0].type
        for j in range(0 if self.c.is_row_major else self.c.n_features):
            code = code if self.c.columns[j].type == code else MW_FLOAT32
        return list(TYPE_CODES)[code if self.fits_float32 else MW_FLOAT64]

    cdef const mw_rows *get_checked(self, int64_t n_features, bint dense=False) except NULL:
        if self.c.n_features != n_features or (dense and self.c.columns == NULL):
            raise ValueError(f"Expected {'dense ' if dense else ''}rows of {n_features} features.")
        return &self.c

    def copy(self, cnp.ndarray indices=None, bint use_float64=True):
        """Returns the rows at `indices` (all if None) as a new dense float64 or float32 array."""
        cdef mw_copy_task task = mw_copy_task(&self.c, NULL, self.c.n_rows if indices is None else len(indices), NULL)
        cdef int64_t i
        task.row_indices = <const int64_t *>get_input_pointer(indices, cnp.NPY_INT64, task.count)
        for i in range(task.count if task.row_indices else 0):
            if not 0 <= task.row_indices[i] < self.c.n_rows:
                raise IndexError(f"Row index {task.row_indices[i]} is out of range for {self.c.n_rows} rows.")
        out = np.empty((task.count, self.c.n_features), np.float64 if use_float64 else np.float32)
        task.out = cnp.PyArray_DATA(out)
        run_kernel(dispatch_table.copy_rows[use_float64], &task)
        return out

    def order_by_missing_pattern(self):
        """Returns the row indices grouped by missing pattern, complete rows first, and the complete rows' count."""
        if self.c.n_rows >= 2**31:
            raise ValueError(f"order_by_missing_pattern requires fewer than 2**31 rows, got {self.c.n_rows}.")
        cdef cnp.ndarray order = new_array(cnp.NPY_INT64, self.c.n_rows)
        cdef mw_order_task task = mw_order_task(
            self.get_checked(self.c.n_features, True), <int64_t *>cnp.PyArray_DATA(order), 0
        )
        run_kernel(dispatch_table.order_by_missing_pattern, &task)
        return order, task.n_complete

    def compute_inverse_norms(self, cnp.ndarray out not None):
        cdef mw_norm_task task = mw_norm_task(
            &self.c, <double *>get_output_pointer(out, cnp.NPY_FLOAT64, self.c.n_rows)
        )
        run_kernel(dispatch_table.compute_inverse_norms, &task)
