# The k-means prefilter: quantized rows and centers, and distance bounds.

EPOCHS = MW_EPOCHS


@cython.final
cdef class QuantizationParams:
    """The origin, scale and type with which the prefilter quantizes rows and centers."""

    cdef mw_quantization_params c
    cdef const mw_dispatch_table *dispatch_table
    cdef cnp.ndarray origin, float_origin
    cdef readonly int64_t cache_bytes  # per row of a QuantizedRows

    def __init__(
        self, Quantization quantization, cnp.ndarray origin not None, double scale, bint in_float32, bint in_place
    ):
        cdef int64_t d = len(origin)
        cdef int64_t values_per_word = 4 if quantization == INT8 else 2 if quantization == INT16 else 1
        if quantization == INT8 and not has_byte_dot(in_place):
            raise ValueError(f"This instruction set does not support INT8 with in_place={in_place}.")
        if in_place and not (
            in_float32 and scale == 1 and quantization in (FLOAT32, INT8) and d % values_per_word == 0
        ):
            raise ValueError("in_place requires in_float32, scale=1, and FLOAT32, or INT8 with n_features % 4 == 0.")
        self.dispatch_table, self.origin = dispatch_table, origin
        if in_float32:
            self.float_origin = origin.astype(np.float32)
            self.origin = self.float_origin.astype(np.float64)
        self.c = mw_quantization_params(
            quantization, d, (d + values_per_word - 1) // values_per_word, get_doubles(self.origin, d),
            <const float *>get_input_pointer(self.float_origin, cnp.NPY_FLOAT32, d), scale, in_place
        )
        self.cache_bytes = 0 if in_place or quantization == SPARSE else 4 * self.c.n_words
        self.cache_bytes += 0 if in_place and quantization == FLOAT32 else 12

    @property
    def quantization(self):
        return self.c.quantization

    @property
    def n_words(self):
        return self.c.n_words

    @property
    def scale(self):
        return self.c.scale


@cython.final
cdef class QuantizedRows:
    """A cache of one block's quantized rows. The first kernel that receives it fills it."""

    cdef mw_quantized_rows c
    cdef int64_t n_rows
    cdef cnp.ndarray words, statistics
    cdef readonly QuantizationParams params

    def __init__(self, QuantizationParams params not None, int64_t n_rows):
        cdef int64_t n_padded = round_up(n_rows, MW_ROW_PADDING) if params.cache_bytes else 0
        self.params, self.n_rows = params, n_rows
        self.words = new_array(cnp.NPY_UINT8, n_rows * max(params.cache_bytes - 12, 0) + 128)
        self.statistics = new_zeros(cnp.NPY_FLOAT32, 3 * n_padded)
        cdef float *statistics = <float *>cnp.PyArray_DATA(self.statistics)
        self.c = mw_quantized_rows(
            align_pointer(cnp.PyArray_DATA(self.words)), statistics, statistics + n_padded, statistics + 2 * n_padded, 0
        )


@cython.final
cdef class Bounds:
    """The labels of one block of rows, with the upper and lower bounds on their distances."""

    cdef cnp.ndarray padded_labels, lower
    cdef int64_t n_rows, n_groups, n_centers
    cdef bint initialized
    cdef readonly cnp.ndarray labels, upper

    def __init__(self, int64_t n_rows, PackedCenters packed not None):
        cdef int64_t n_padded = round_up(n_rows, MW_ROW_PADDING)
        self.n_rows, self.n_groups, self.n_centers = n_rows, packed.c.n_groups, packed.c.centers.n_centers
        self.padded_labels = new_zeros(cnp.NPY_INT32, n_padded)
        self.labels = self.padded_labels[:n_rows]
        self.upper = new_array(cnp.NPY_FLOAT32, n_padded)
        self.lower = new_array(cnp.NPY_FLOAT32, n_padded * self.n_groups)


@cython.final
cdef class PackedCenters:
    """Quantized centers in the prefilter's layout.

    `order` is a permutation of the centers, in which each `group_size` consecutive entries form a group. For seeding
    sparse rows, the centers may have fewer features than the rows: `columns` then maps each feature index of the
    rows to one of the centers.
    """

    cdef mw_packed_centers c
    cdef cnp.ndarray memory, panels, columns
    cdef Rows center_rows
    cdef readonly QuantizationParams params
    cdef readonly Centers centers

    def __init__(
        self, QuantizationParams params not None, Centers centers not None, cnp.ndarray order=None,
        int64_t group_size=0, cnp.ndarray columns=None
    ):
        cdef int64_t slot, k = centers.c.n_centers, lanes = params.dispatch_table.float_lanes
        cdef int64_t size = round_up(k, MW_TABLE_PADDING)
        cdef const int32_t *ordered_centers = get_checked_indices(order, k, 0, k)
        self.columns, self.c.columns = columns, get_checked_indices(columns, params.c.n_features, 0, centers.n_features)
        cdef bint features_match = centers.n_features == params.c.n_features
        if columns is not None:
            features_match = (
                params.c.quantization == SPARSE
                and centers.c.norms != NULL
                and centers.n_features <= params.c.n_features
            )
        if not features_match:
            raise ValueError("params, centers and columns do not describe the same features.")
        if group_size % lanes:
            raise ValueError(f"group_size must be a multiple of {lanes}, got {group_size}.")
        if (order is None) != (not 0 < group_size < k):
            raise ValueError("order is required if and only if 0 < group_size < len(centers).")
        self.params, self.centers, self.center_rows = params, centers, Rows.from_array(centers.values)
        self.c.params, self.c.centers, self.c.n_slots = params.c, centers.c, round_up(k, lanes)
        if columns is not None:
            self.c.params.n_features = self.c.params.n_words = centers.n_features
        self.c.group_size = group_size if ordered_centers else self.c.n_slots
        self.c.n_groups = (k + self.c.group_size - 1) // self.c.group_size
        if ordered_centers and params.c.quantization == SPARSE:
            raise ValueError("SPARSE supports only one group of centers.")
        cdef int64_t n_slots = self.c.n_slots, n_words = self.c.params.n_words
        cdef int64_t is_int8 = params.c.quantization == INT8
        cdef int64_t n_runs = round_up(n_words, MW_BYTE_RUN) // MW_BYTE_RUN * is_int8
        cdef int64_t needs_words = ordered_centers != NULL or is_int8 and k > 32
        self.c.word_stride = round_up(n_words, lanes)
        self.panels = new_array(cnp.NPY_INT32, n_slots * (n_words + n_runs + needs_words * self.c.word_stride) + 16)
        self.c.panels = align_pointer(cnp.PyArray_DATA(self.panels))
        self.c.run_offsets = <int32_t *>self.c.panels + n_slots * n_words
        self.c.words = self.c.run_offsets + n_slots * n_runs if needs_words else NULL
        self.memory = new_zeros(cnp.NPY_FLOAT32, 9 * size + MW_EPOCHS * self.c.n_groups + MW_TABLE_PADDING)
        cdef float *floats = <float *>cnp.PyArray_DATA(self.memory)
        cdef int32_t *center_of_slot = <int32_t *>floats + 5 * size
        cdef int32_t *slot_of_center = center_of_slot + size
        cdef int32_t *group_of_slot = slot_of_center + size
        self.c.norms, self.c.steps, self.c.errors = floats, floats + size, floats + 2 * size
        self.c.relative_errors = floats + 3 * size
        self.c.drift = floats + 4 * size
        self.c.group_drift = floats + 9 * size
        self.c.center_of_slot = center_of_slot
        self.c.slot_of_center = slot_of_center
        self.c.group_of_slot = group_of_slot
        self.c.zero_point_offsets = group_of_slot + size
        for slot in range(k):
            center_of_slot[slot] = ordered_centers[slot] if ordered_centers else slot
            slot_of_center[center_of_slot[slot]], group_of_slot[slot] = slot, slot // self.c.group_size

    @property
    def n_slots(self):
        return self.c.n_slots

    def pack(self, int64_t first=0, int64_t last=-1):
        """Quantizes the current centers into slots [first, last). The default is all slots."""
        if first % 16 or first < 0 or (0 <= last < self.c.n_slots and last % 16):
            raise ValueError(f"first and last must be multiples of 16, got first={first}, last={last}.")
        last = self.c.n_slots if last < 0 else min(last, self.c.n_slots)
        cdef mw_pack_task task = mw_pack_task(&self.c, &self.center_rows.c, first, last)
        run_kernel(self.params.dispatch_table.pack_centers, &task)

    def set_drift(self, cnp.ndarray shifts not None, cnp.ndarray by_epoch=None, int32_t epoch=0):
        """Sets how far each center has moved since the last `reassign`.

        `by_epoch` (n_groups x EPOCHS) is `group_drift` of mw_packed_centers. The default is each group's top shift.
        """
        cdef const double *shift_values = get_doubles(shifts, self.c.centers.n_centers)
        cdef const double *epoch_drift = get_doubles(by_epoch, MW_EPOCHS * self.c.n_groups)
        cdef float *drift = <float *>self.c.drift
        cdef float *group_drift = <float *>self.c.group_drift
        cdef int64_t i, g
        if not 0 <= epoch < MW_EPOCHS or (epoch_drift and self.c.n_groups == 1):
            raise ValueError("epoch must be in [0, EPOCHS), and by_epoch requires more than one group.")
        self.c.epoch = epoch
        memset(group_drift, 0, MW_EPOCHS * self.c.n_groups * sizeof(float))
        for i in range(self.c.centers.n_centers):
            drift[i] = self.scale_and_round_up(shift_values[i])
            g = MW_EPOCHS * self.c.group_of_slot[self.c.slot_of_center[i]]
            group_drift[g] = max(group_drift[g], drift[i])
        for i in range(MW_EPOCHS * self.c.n_groups):
            group_drift[i] = self.scale_and_round_up(epoch_drift[i]) if epoch_drift else group_drift[i - i % MW_EPOCHS]

    cdef float scale_and_round_up(self, double length) noexcept:
        length *= self.c.params.scale
        return <float>(length * (1 + 1e-6) + 1e-30) if length < 1e30 else INFINITY

    cdef const mw_packed_centers *get_matching(
        self, Rows rows, QuantizedRows quantized, bint scores_only=False
    ) except NULL:
        if scores_only and self.columns is not None:
            rows.get_checked(self.params.c.n_features)
        else:
            self.centers.get_matching(rows)
        cdef mw_type in_place_type = MW_FLOAT32 if self.c.params.quantization == FLOAT32 else MW_UINT8
        if (
            (rows.c.columns == NULL) != (self.c.params.quantization == SPARSE)
            or (self.c.params.float_origin != NULL and not rows.fits_float32)
            or (self.c.params.in_place and not rows.is_row_major_as(in_place_type))
            or (quantized is not None and (quantized.params is not self.params or quantized.n_rows != rows.c.n_rows))
        ):
            raise ValueError("The rows' type, layout or cache does not match the quantization parameters.")
        return &self.c

    cdef tuple run_assign(self, Rows rows, QuantizedRows quantized, void *labels, void *upper, void *lower, bint reset):
        cdef mw_assign_task task
        task.rows = &rows.c
        task.packed = self.get_matching(rows, quantized)
        task.quantized = NULL if quantized is None else &quantized.c
        task.labels, task.upper, task.lower, task.reset = <int32_t *>labels, <float *>upper, <float *>lower, reset
        run_kernel(self.params.dispatch_table.assign_labels, &task)
        return task.counters.n_scored, task.counters.n_reranked, bool(task.counters.all_finite)

    def assign(self, Rows rows not None, cnp.ndarray labels not None):
        """Writes the nearest centers to `labels`. Returns (n_scored, n_reranked, all_finite)."""
        return self.run_assign(rows, None, get_output_pointer(labels, cnp.NPY_INT32, rows.c.n_rows), NULL, NULL, True)

    def reassign(self, Rows rows not None, Bounds bounds not None, QuantizedRows quantized):
        """Like `assign`, but updates the labels in `bounds`, and skips the rows whose label the bounds prove."""
        cdef int64_t k = self.c.centers.n_centers
        if (bounds.n_rows, bounds.n_groups, bounds.n_centers) != (rows.c.n_rows, self.c.n_groups, k):
            raise ValueError("bounds has a different number of rows, groups or centers.")
        counters = self.run_assign(
            rows, quantized, cnp.PyArray_DATA(bounds.padded_labels), cnp.PyArray_DATA(bounds.upper),
            cnp.PyArray_DATA(bounds.lower), not bounds.initialized
        )
        bounds.initialized = True
        return counters
