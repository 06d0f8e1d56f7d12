# A stable counting sort of row indices by key. Each chunk of the entries is one task.

ctypedef struct counting_sort:
    const int32_t *rows  # a negative value r stands for row ~r
    const int32_t *keys  # for each row if `gathered_keys` is set, and otherwise for each entry
    int32_t *gathered_keys
    int32_t *sorted_rows
    int64_t *cursors  # for each chunk, a row of `stride` values: one for each group, and then its flags
    int64_t n_entries, n_rows, n_groups, n_chunks, stride

cdef enum:
    HAS_NEGATIVE_ROW = 1
    HAS_INVALID_INDEX = 2


cdef void count_chunk_keys(void *context, int64_t chunk, void *workspace) noexcept nogil:
    cdef counting_sort sort = (<counting_sort *>context)[0]
    cdef int64_t i, flags = 0
    cdef int64_t *counts = sort.cursors + chunk * sort.stride
    cdef int32_t row, key
    for i in range(chunk * sort.n_entries // sort.n_chunks, (chunk + 1) * sort.n_entries // sort.n_chunks):
        row = sort.rows[i]
        if row < 0:
            row, flags = ~row, HAS_NEGATIVE_ROW
        key = -1 if row >= sort.n_rows else sort.keys[row if sort.gathered_keys else i]
        if not 0 <= key < sort.n_groups:
            flags = HAS_INVALID_INDEX
            break
        if sort.gathered_keys:
            sort.gathered_keys[i] = key
        counts[key] += 1
    counts[sort.n_groups] = flags


cdef void move_chunk_entries(void *context, int64_t chunk, void *workspace) noexcept nogil:
    cdef counting_sort sort = (<counting_sort *>context)[0]
    cdef const int32_t *keys = sort.gathered_keys if sort.gathered_keys else sort.keys
    cdef int64_t *cursors = sort.cursors + chunk * sort.stride
    cdef int64_t i
    for i in range(chunk * sort.n_entries // sort.n_chunks, (chunk + 1) * sort.n_entries // sort.n_chunks):
        sort.sorted_rows[cursors[keys[i]]] = sort.rows[i]
        cursors[keys[i]] += 1


cdef tuple sort_rows_by_key(
    cnp.ndarray row_indices, cnp.ndarray keys, bint keys_by_row, int64_t n_rows, int64_t n_groups, int n_threads
):
    """Returns the sorted `row_indices`, the n_groups + 1 offsets of their groups, and whether any is negative."""
    cdef counting_sort sort
    cdef int64_t g, chunk, count, total = 0, flags = 0, n = len(row_indices)
    sort.n_entries, sort.n_rows, sort.n_groups, sort.stride = n, n_rows, n_groups, round_up(n_groups + 1, 8)
    sort.n_chunks = max(1, min(n_threads, n // (1024 + 2 * n_groups)))
    cdef cnp.ndarray gathered_keys = new_array(cnp.NPY_INT32, n) if keys_by_row else None
    cdef cnp.ndarray sorted_rows = new_array(cnp.NPY_INT32, n), offsets = new_array(cnp.NPY_INT64, n_groups + 1)
    cdef cnp.ndarray cursors = new_zeros(cnp.NPY_INT64, sort.n_chunks * sort.stride)
    sort.rows = <const int32_t *>get_input_pointer(row_indices, cnp.NPY_INT32, n)
    sort.keys = <const int32_t *>get_input_pointer(keys, cnp.NPY_INT32, n_rows if keys_by_row else n)
    sort.gathered_keys = <int32_t *>get_output_pointer(gathered_keys, cnp.NPY_INT32, n)
    sort.sorted_rows, sort.cursors = <int32_t *>cnp.PyArray_DATA(sorted_rows), <int64_t *>cnp.PyArray_DATA(cursors)
    run_native_tasks(count_chunk_keys, &sort, sort.n_chunks, 0, n_threads)
    for chunk in range(sort.n_chunks):
        flags |= sort.cursors[chunk * sort.stride + n_groups]
    if flags & HAS_INVALID_INDEX:
        raise ValueError(f"Indices must be in [{-n_rows}, {n_rows}) for rows, and in [0, {n_groups}) for keys.")
    for g in range(n_groups):
        (<int64_t *>cnp.PyArray_DATA(offsets))[g] = total
        for chunk in range(sort.n_chunks):
            count = sort.cursors[chunk * sort.stride + g]
            sort.cursors[chunk * sort.stride + g] = total
            total += count
    (<int64_t *>cnp.PyArray_DATA(offsets))[n_groups] = total
    run_native_tasks(move_chunk_entries, &sort, sort.n_chunks, 0, n_threads)
    return sorted_rows, offsets, flags != 0
