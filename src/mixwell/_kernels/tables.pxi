# The fused pass over a table of independent columns. csrc/tables/tasks.h has the contracts.

cdef extern from "kernels.h" nogil:
    cpdef enum Entry "mw_entry":
        WEIGHT "MW_WEIGHT_ENTRY"
        CONSTANT "MW_CONSTANT_ENTRY"
        TOP "MW_TOP_ENTRY"
        HEADER_SIZE "MW_HEADER_ENTRIES"
    cpdef enum SectionKind "mw_section_kind":
        CODES "MW_SECTION_CODES"
        BITS "MW_SECTION_BITS"
        COUNTS "MW_SECTION_COUNTS"
        POISSON "MW_SECTION_POISSON"
        NORMAL "MW_SECTION_NORMAL"
    ctypedef struct mw_section:
        SectionKind kind
        int64_t first_entry, n_columns
        const mw_rows *rows
        const int64_t *entry_offsets
        const uint32_t *words
        int bits_per_value
    ctypedef struct mw_table_task:
        const mw_section *sections
        int64_t n_sections, n_rows, n_components, n_mixtures, stride
        const double *coefficients
        const double *weights
        const int32_t *known
        double *sums
        double *scores
    ctypedef struct mw_bits_task:
        const mw_rows *rows
        int bits_per_value
        uint32_t *words
        int has_nan, has_invalid
    int64_t mw_count_words(int64_t n_columns, int bits_per_value)


cdef int64_t count_words(int64_t n_columns, int bits_per_value) except -1:
    if bits_per_value not in (1, 2) or n_columns < 0:
        raise ValueError(f"Cannot pack {n_columns} columns with bits_per_value={bits_per_value}.")
    return mw_count_words(n_columns, bits_per_value)


@cython.final
cdef class Section:
    """The columns of one family, for a range of rows."""

    cdef mw_section c
    cdef int64_t n_rows, n_entries
    cdef object owners

    @staticmethod
    def from_rows(SectionKind kind, Rows rows not None, Features features=None):
        """`features` has the category counts, for SectionKind.CODES."""
        cdef Section section = Section.__new__(Section)
        cdef int64_t d = rows.c.n_features
        section.c.kind, section.c.n_columns, section.c.rows = kind, d, rows.get_checked(d, kind != COUNTS)
        section.owners, section.n_rows = (rows, features), rows.c.n_rows
        if kind != CODES:
            section.n_entries = d * {COUNTS: 1, POISSON: 2, NORMAL: 3}[kind]
        elif features is None or features.c.encoding != MW_CODES or features.n_features != d:
            raise ValueError(f"SectionKind.CODES requires the category counts of {d} features.")
        else:
            section.c.entry_offsets, section.n_entries = features.c.entry_offsets, features.n_entries
        return section

    @staticmethod
    def from_bits(cnp.ndarray words not None, int64_t n_columns, int bits_per_value):
        cdef Section section = Section.__new__(Section)
        section.c.kind, section.c.n_columns, section.c.bits_per_value = BITS, n_columns, bits_per_value
        section.owners, section.n_rows, section.n_entries = words, len(words), 2 * n_columns
        section.c.words = <const uint32_t *>get_input_pointer(
            words, cnp.NPY_UINT32, section.n_rows * count_words(n_columns, bits_per_value)
        )
        return section


def pack_bits(Rows rows not None, int bits_per_value, cnp.ndarray words not None):
    """Returns whether some value was NaN, and whether some value was negative or infinite."""
    cdef int64_t size = rows.c.n_rows * count_words(rows.c.n_features, bits_per_value)
    cdef mw_bits_task task = mw_bits_task(
        rows.get_checked(rows.c.n_features, True), bits_per_value,
        <uint32_t *>get_output_pointer(words, cnp.NPY_UINT32, size), 0, 0,
    )
    run_kernel(dispatch_table.pack_bits, &task)
    return bool(task.has_nan), bool(task.has_invalid)


def run_table_pass(list sections not None, cnp.ndarray coefficients not None, int64_t k, int64_t n_mixtures=1,
                   cnp.ndarray sums=None, cnp.ndarray weights=None, cnp.ndarray known=None):
    """Adds to `sums`, or returns the scores if that is None. The entries of the sections follow each other."""
    cdef cnp.ndarray descriptors = new_array(cnp.NPY_UINT8, len(sections) * sizeof(mw_section)), scores = None
    cdef mw_section *c_sections = <mw_section *>cnp.PyArray_DATA(descriptors)
    cdef int64_t index, n_entries = HEADER_SIZE, stride = (<object>coefficients).shape[1]
    cdef Section section = <Section?>sections[0]
    cdef int64_t n_rows = section.n_rows
    if k < 1 or n_mixtures < 1 or stride % 8 or k > stride // n_mixtures:
        raise ValueError(f"A stride of {stride} is invalid for {n_mixtures} mixtures of {k} components.")
    for index in range(len(sections)):
        section = <Section?>sections[index]
        if section.n_rows != n_rows:
            raise ValueError(f"Section {index} has {section.n_rows} rows, expected {n_rows}.")
        c_sections[index] = section.c
        c_sections[index].first_entry = n_entries
        n_entries += section.n_entries
    if sums is None:
        scores = np.empty((n_rows, k * n_mixtures))
    coefficients = ensure_c_array(coefficients)
    cdef mw_table_task task = mw_table_task(
        c_sections, len(sections), n_rows, k, n_mixtures, stride, get_doubles(coefficients, n_entries * stride),
        get_doubles(weights, n_rows), get_checked_indices(known, n_rows, -1, k),
        <double *>get_output_pointer(sums, cnp.NPY_FLOAT64, n_entries * stride),
        <double *>get_output_pointer(scores, cnp.NPY_FLOAT64, n_rows * k * n_mixtures),
    )
    run_kernel(dispatch_table.run_table_pass, &task)
    return scores
