# Selection of the instruction set, and the call of a kernel.

cdef const mw_dispatch_table *dispatch_table = mw_get_dispatch_table(0)


def get_supported_instruction_sets():
    names = []
    while mw_get_dispatch_table(len(names)) != NULL:
        names.append(mw_get_dispatch_table(len(names)).name.decode())
    return names


def get_instruction_set():
    return dispatch_table.name.decode()


def set_instruction_set(name):
    global dispatch_table
    dispatch_table = mw_get_dispatch_table(get_supported_instruction_sets().index(name))


def get_float_lanes():
    return dispatch_table.float_lanes


def has_byte_dot(bint in_place=False):
    return bool(dispatch_table.has_full_range_byte_dot if in_place else dispatch_table.has_byte_dot)


cdef inline int64_t round_up(int64_t n, int64_t unit) noexcept:
    return (n + unit - 1) // unit * unit


cdef inline void *align_pointer(void *address) noexcept nogil:
    return <void *>((<uintptr_t>address + 63) & ~<uintptr_t>63)


cdef int run_kernel(mw_kernel kernel, void *task) except -1:
    """Allocates the kernel's workspace, and runs the kernel without the GIL."""
    cdef void *workspace = PyMem_RawMalloc(kernel(task, NULL) + 64)
    if workspace == NULL:
        raise MemoryError(f"A kernel needs {kernel(task, NULL):,} bytes of workspace.")
    with nogil:
        mw_report_gil_release()
        kernel(task, align_pointer(workspace))
        PyMem_RawFree(workspace)
        mw_poll_for_gil()
    return -1 if PyErr_Occurred() else 0  # set by check_interrupt
