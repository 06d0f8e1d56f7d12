# Validation and allocation of the NumPy arrays that kernels read and write.


cdef void *get_input_pointer(cnp.ndarray array, int type_number, int64_t size) except? NULL:
    """The data pointer of a C-contiguous `array` with exactly this type and size, or NULL if `array` is None."""
    if array is None:
        return NULL
    if not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == size
    ):
        raise ValueError(
            f"Expected {size} contiguous values of {cnp.PyArray_DescrFromType(type_number)}, "
            f"got {array.dtype} of shape {(<object>array).shape}."
        )
    return cnp.PyArray_DATA(array)


cdef void *get_output_pointer(cnp.ndarray array, int type_number, int64_t size) except? NULL:
    if array is not None and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("An output array is read-only.")
    return get_input_pointer(array, type_number, size)


cdef inline const double *get_doubles(cnp.ndarray array, int64_t size) except? NULL:
    return <const double *>get_input_pointer(array, cnp.NPY_FLOAT64, size)


cdef inline cnp.ndarray ensure_c_array(cnp.ndarray array):
    """Returns `array`, or a copy if it is not C-contiguous and aligned, as deserialized arrays may not be."""
    return array if array is None or cnp.PyArray_ISCARRAY_RO(array) else array.copy()


cdef const int32_t *get_checked_indices(cnp.ndarray array, int64_t size, int32_t low, int64_t end) except? NULL:
    """Like `get_input_pointer` for int32 indices, which must all be in [low, end)."""
    cdef const int32_t *values = <const int32_t *>get_input_pointer(array, cnp.NPY_INT32, size)
    cdef int32_t min_index = low, max_index = low
    cdef int64_t i
    for i in range(size if values else 0):
        min_index = min(min_index, values[i])
        max_index = max(max_index, values[i])
    if min_index < low or max_index >= end:
        raise ValueError(f"Indices must be in [{low}, {end}), got {min_index if min_index < low else max_index}.")
    return values


cdef inline int get_real_type(bint use_float64) noexcept:
    return cnp.NPY_FLOAT64 if use_float64 else cnp.NPY_FLOAT32


cdef inline cnp.ndarray new_array(int type_number, cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, type_number, 0)


cdef inline cnp.ndarray new_zeros(int type_number, cnp.npy_intp size):
    return cnp.PyArray_ZEROS(1, &size, type_number, 0)


cdef inline cnp.ndarray new_filled_floats(cnp.npy_intp size, float value):
    cdef cnp.ndarray array = new_array(cnp.NPY_FLOAT32, size)
    cdef float *values = <float *>cnp.PyArray_DATA(array)
    cdef int64_t i
    for i in range(size):
        values[i] = value
    return array
