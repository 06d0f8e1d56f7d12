# Integer codes for labels and categories, by hashing instead of sorting.

cdef uint64_t HASH_MULTIPLIER = 0x9E3779B97F4A7C15


cdef inline uint64_t compute_key(const char *item, int64_t width) noexcept nogil:
    """Returns the item's bytes if `width` <= 8, and otherwise a hash of them."""
    cdef uint64_t key = 0
    cdef uint32_t word
    cdef int64_t pos
    if width == 8:
        memcpy(&key, item, 8)
    elif width % 4:
        for pos in range(width):
            key = (key << 8 if width < 8 else key * HASH_MULTIPLIER) + <unsigned char>item[pos]
    else:
        for pos in range(width // 4):
            memcpy(&word, item + 4 * pos, 4)
            key = key * HASH_MULTIPLIER + word
    return key


cdef int64_t factorize_items(
    const char *items, int64_t stride, int64_t width, int64_t n, int bits, int32_t *slots, uint64_t *keys,
    int64_t *first_indices, int32_t *codes
) noexcept nogil:
    """Assigns `codes` with an open-addressing hash table of 2**bits zero-initialized `slots`.

    Returns the number of distinct items, or -1 if the load factor would exceed 1/4.
    """
    cdef int64_t i, count = 0
    cdef uint64_t key, slot, mask = (<uint64_t>1 << bits) - 1
    cdef int32_t code
    for i in range(n):
        key = compute_key(items + i * stride, width)
        slot = (key ^ key >> 32) * HASH_MULTIPLIER >> (64 - bits)
        while True:
            code = slots[slot] - 1
            if code < 0:
                if 4 * count > <int64_t>mask:
                    return -1
                code, keys[count], first_indices[count] = <int32_t>count, key, i
                count += 1
                slots[slot] = code + 1
                break
            if keys[code] == key and (
                width <= 8 or not memcmp(items + i * stride, items + first_indices[code] * stride, width)
            ):
                break
            slot = (slot + 1) & mask
        codes[i] = code
    return count


def factorize(cnp.ndarray values not None):
    """Codes the distinct objects or bit patterns of a vector in order of first appearance.

    Returns the int32 codes, and the index of each code's first occurrence.
    """
    if cnp.PyArray_NDIM(values) != 1 or values.dtype.kind == "T":
        raise ValueError("values must be a 1-D array of objects or of fixed-width items.")
    cdef int64_t i, count = -1, n = len(values), stride = cnp.PyArray_STRIDE(values, 0), width = values.itemsize
    cdef cnp.ndarray code_array = new_array(cnp.NPY_INT32, n), slots, keys, first_indices
    cdef int32_t *codes = <int32_t *>cnp.PyArray_DATA(code_array)
    cdef int bits = 8
    cdef dict seen = {}
    if values.dtype.kind == "O":
        object_indices = []
        for i, value in enumerate(values):
            if (code := seen.get(value)) is None:
                code = seen[value] = len(object_indices)
                object_indices.append(i)
            codes[i] = code
        return code_array, np.array(object_indices, np.int64)
    while count < 0:
        if bits > 32:
            raise ValueError("There are more than 2**30 distinct values.")
        slots, keys = new_zeros(cnp.NPY_INT32, <int64_t>1 << bits), new_array(cnp.NPY_UINT64, <int64_t>1 << bits - 2)
        first_indices = new_array(cnp.NPY_INT64, <int64_t>1 << bits - 2)
        with nogil:
            count = factorize_items(
                cnp.PyArray_BYTES(values), stride, width, n, bits, <int32_t *>cnp.PyArray_DATA(slots),
                <uint64_t *>cnp.PyArray_DATA(keys), <int64_t *>cnp.PyArray_DATA(first_indices), codes,
            )
        bits += 4
    return code_array, first_indices[:count]


def recode(cnp.ndarray codes not None, cnp.ndarray new_codes not None):
    """Replaces each int32 code by `new_codes[code]`, in place. A code of -1 is unchanged."""
    cdef int64_t i, n = len(codes)
    cdef const int32_t *replacements = <const int32_t *>get_input_pointer(new_codes, cnp.NPY_INT32, len(new_codes))
    cdef int32_t *values = <int32_t *>get_output_pointer(codes, cnp.NPY_INT32, n)
    get_checked_indices(codes, n, -1, len(new_codes))
    with nogil:
        for i in range(n):
            values[i] = replacements[values[i]] if values[i] >= 0 else -1


def weighted_bincount(cnp.ndarray codes not None, cnp.ndarray weights, int64_t size):
    """Returns the total weight of each int32 code in [0, size)."""
    cdef int64_t i, n = len(codes)
    cdef const int32_t *values = get_checked_indices(codes, n, 0, size)
    cdef const double *weight_values = get_doubles(weights, n)
    cdef cnp.ndarray totals = new_zeros(cnp.NPY_FLOAT64, 4 * size)
    cdef double *sums = <double *>cnp.PyArray_DATA(totals)
    with nogil:
        for i in range(n):  # four accumulators per code shorten the dependency chain of a repeated code
            sums[4 * <int64_t>values[i] + (i & 3)] += weight_values[i] if weight_values else 1
    return totals.reshape(size, 4).sum(axis=1)
