# Jobs on the thread pool. The tasks of a `Job` are Python functions. Those of `run_native_tasks` never take the GIL.

cdef enum:
    SIGNAL_CHECK_MICROSECONDS = 20000

ctypedef void (*native_function)(void *context, int64_t index, void *workspace) noexcept nogil


class Cancelled(Exception):
    """Unwinds a task whose job has stopped. It never reaches the caller of that job, which is already raising."""


class RunningJob(threading.local):
    job = None


cdef object running = RunningJob(), job_recorder = None
cdef list workers = [], abandoned_jobs = []  # a worker may still access an abandoned job
cdef int n_processors = os.process_cpu_count() or 1


def reset_pool():
    workers.clear()
    if not mw_reset_pool():
        raise MemoryError("The thread pool could not allocate its lock.")


reset_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_pool)


def set_job_recorder(recorder):
    """Unless it is None, `recorder(run_task, n_tasks, n_threads, needs_gil)` runs every job in place of the pool."""
    global job_recorder
    job_recorder = recorder


def get_running_job():
    """Returns the job whose task the calling thread is running, or None."""
    return running.job


cpdef raise_if_cancelled():
    """Ends the calling task if its job has stopped, so that Ctrl-C also reaches the passes inside a worker's task."""
    cdef Job job = running.job
    if job is not None and job.is_stopped():
        raise Cancelled


cdef int raise_if_interrupted() except -1:
    PyErr_CheckSignals()
    raise_if_cancelled()
    return 0


cdef int check_interrupt() except -1 with gil:
    """The callback of a long kernel. `run_kernel` propagates the exception that this leaves set."""
    return raise_if_interrupted()


def serve_jobs():
    cdef void *worker = mw_add_worker()
    if worker == NULL:
        raise MemoryError("The thread pool could not allocate a worker.")
    with nogil:
        mw_serve_jobs(worker)


cdef int start_workers(mw_job *job) except -1:
    """Workers that exist may be busy with the job's parent, so a nested job does not count on them."""
    cdef int64_t n_workers = (job.n_threads if running.job is not None else min(job.n_threads, job.n_tasks)) - 1
    job.polls = job.n_threads <= n_processors
    while len(workers) < n_workers:
        worker = threading.Thread(target=serve_jobs, name="mixwell", daemon=True)
        worker.start()
        workers.append(worker)
    return 0


cdef bint wait_for_workers(mw_job *job) noexcept:
    """Closes `job`. Returns whether its workers finished before the next check for signals is due."""
    cdef bint has_finished
    with nogil:
        mw_report_gil_release()
        mw_close_job(job)
        has_finished = mw_wait_for_workers(job, SIGNAL_CHECK_MICROSECONDS)
        mw_poll_for_gil()
    return has_finished


cdef void run_python_worker(mw_job *job, int64_t index) noexcept nogil:
    mw_poll_for_gil()
    with gil:
        (<Job>job.context).run_from(index, BaseException)
    mw_report_gil_release()


@cython.final
cdef class Job:
    """Calls `task(index, job)` for each index, on the calling thread and on any idle workers."""

    cdef mw_job c
    cdef object task  # None once the caller has stopped waiting for results
    cdef Job parent  # the job whose task started this one
    cdef dict errors

    def __init__(self, task, int64_t n_tasks, int n_threads):
        self.task, self.parent, self.errors = task, running.job, {}
        self.c.run_as_worker, self.c.context = run_python_worker, <void *>self
        self.c.n_tasks, self.c.n_threads = n_tasks, n_threads

    @property
    def n_threads(self):
        return self.c.n_threads

    @property
    def stopped(self):
        return self.is_stopped()

    cdef bint is_stopped(self) noexcept:
        return self.task is None or (self.parent is not None and self.parent.is_stopped())

    cdef int run_from(self, int64_t index, deferred_error_type) except -1:
        task, outer_job = self.task, running.job
        running.job = self
        try:
            while index >= 0 and not self.is_stopped():
                try:
                    task(index, self)
                except deferred_error_type as error:
                    mw_discard_tasks(&self.c)
                    self.errors[index] = error
                index = mw_claim_task(&self.c)
        finally:
            running.job = outer_job
        return 0

    cdef int run_with_workers(self, double interrupt_timeout) except -1:
        start_workers(&self.c)
        cdef int64_t interrupt_time, index = mw_claim_task(&self.c)
        try:
            with nogil:  # waking many workers takes long, and the first of them already need the GIL
                mw_report_gil_release()
                mw_open_job(&self.c)
                mw_poll_for_gil()
            self.run_from(index, Exception)
            while not wait_for_workers(&self.c):
                PyErr_CheckSignals()
        except BaseException:
            self.task, interrupt_time = None, mw_get_microseconds()
            while not wait_for_workers(&self.c):  # so that no worker still reads the caller's data
                if mw_get_microseconds() - interrupt_time > 1e6 * interrupt_timeout:
                    self.errors.clear()
                    abandoned_jobs.append(self)
                    break
            raise
        return 0

    def run(self, double interrupt_timeout=INFINITY):
        if job_recorder is not None:
            job_recorder(lambda index: self.task(index, self), self.c.n_tasks, self.c.n_threads, True)
        elif self.c.n_tasks > 1 and self.c.n_threads > 1:
            self.run_with_workers(interrupt_timeout)
        else:
            self.run_from(mw_claim_task(&self.c), Exception)
        self.task = None
        raise_if_cancelled()
        if self.errors:
            errors, self.errors = self.errors, {}  # a traceback refers to this job
            raise errors[min(errors)]


ctypedef struct native_tasks:
    native_function function
    void *context
    size_t workspace_size
    bint is_out_of_memory


cdef int64_t run_native_from(mw_job *job, int64_t index, void *workspace, int64_t deadline) noexcept nogil:
    """Runs tasks until none is left, or until a nonzero `deadline` has passed. Returns the next claimed one, or -1."""
    cdef native_tasks *tasks = <native_tasks *>job.context
    while index >= 0:
        tasks.function(tasks.context, index, align_pointer(workspace))
        index = mw_claim_task(job)
        if deadline and index >= 0 and mw_get_microseconds() > deadline:
            break
    return index


cdef void run_native_worker(mw_job *job, int64_t index) noexcept nogil:
    cdef native_tasks *tasks = <native_tasks *>job.context
    cdef void *workspace = PyMem_RawMalloc(tasks.workspace_size + 64)
    if workspace == NULL:
        tasks.is_out_of_memory = True
        return
    run_native_from(job, index, workspace, 0)
    PyMem_RawFree(workspace)


@cython.final
cdef class RecordedTasks:
    """Lets the job recorder run native tasks one at a time."""

    cdef native_tasks c
    cdef void *workspace

    def __call__(self, int64_t index):
        with nogil:
            self.c.function(self.c.context, index, align_pointer(self.workspace))


cdef int run_native_tasks(
    native_function function, void *context, int64_t n_tasks, size_t workspace_size, int n_threads
) except -1:
    """Calls `function(context, index, workspace)` for each index, on up to `n_threads` threads and without the GIL.

    Each thread has one uninitialized, 64-byte aligned workspace. The calling thread notices Ctrl-C between its tasks.
    """
    cdef native_tasks tasks = native_tasks(function, context, workspace_size, False)
    cdef cnp.ndarray memory = new_array(cnp.NPY_UINT8, workspace_size + 64)
    cdef void *workspace = cnp.PyArray_DATA(memory)
    cdef RecordedTasks recorded
    if job_recorder is not None and n_tasks > 1:
        recorded = RecordedTasks()
        recorded.c, recorded.workspace = tasks, workspace
        job_recorder(recorded, n_tasks, n_threads, False)
        return 0
    cdef mw_job job
    memset(&job, 0, sizeof(job))
    job.run_as_worker, job.context, job.n_tasks, job.n_threads = run_native_worker, &tasks, n_tasks, n_threads
    cdef bint is_threaded = n_tasks > 1 and n_threads > 1, is_opened = False
    cdef int64_t index = mw_claim_task(&job)
    if is_threaded:
        start_workers(&job)
    while index >= 0:
        with nogil:
            mw_report_gil_release()
            if is_threaded and not is_opened:
                mw_open_job(&job)
                is_opened = True
            index = run_native_from(&job, index, workspace, mw_get_microseconds() + SIGNAL_CHECK_MICROSECONDS)
            if index < 0 and is_threaded:
                finish_native_job(&job)
            mw_poll_for_gil()
        if index >= 0:
            try:
                raise_if_interrupted()
            except BaseException:
                with nogil:
                    finish_native_job(&job)
                raise
    if tasks.is_out_of_memory:
        raise MemoryError(f"A worker needs {workspace_size:,} bytes of workspace.")
    return 0


cdef void finish_native_job(mw_job *job) noexcept nogil:
    mw_close_job(job)
    while not mw_wait_for_workers(job, SIGNAL_CHECK_MICROSECONDS):
        pass


ctypedef struct kernel_calls:
    mw_kernel kernel
    char *tasks
    size_t task_size


cdef void call_kernel(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef kernel_calls *calls = <kernel_calls *>context
    calls.kernel(calls.tasks + index * calls.task_size, workspace)


cdef int run_kernels(mw_kernel kernel, void *tasks, size_t task_size, int64_t n_tasks, int n_threads) except -1:
    """Like `run_kernel`, for an array of `n_tasks` task structs, on up to `n_threads` threads."""
    cdef kernel_calls calls = kernel_calls(kernel, <char *>tasks, task_size)
    cdef size_t workspace_size = 0
    cdef int64_t i
    for i in range(n_tasks):
        workspace_size = max(workspace_size, kernel(calls.tasks + i * task_size, NULL))
    return run_native_tasks(call_kernel, &calls, n_tasks, workspace_size, n_threads)


cdef inline int64_t count_copy_tasks(int64_t n_values) noexcept:
    """The number of tasks for a loop that spends about one cycle on each of `n_values` values."""
    return max(1, min(64, n_values >> 15))


cdef inline int64_t count_native_tasks(double cycles, int n_threads) noexcept:
    """The number of tasks for a job whose result does not depend on how it is divided."""
    cdef double n_for_balance = min(cycles / 40e3, 8 * (n_threads - 1)), n_for_interrupts = cycles / 50e6
    return <int64_t>max(1, n_for_balance, n_for_interrupts)


ctypedef struct partial_sums:
    double *total
    double *partials
    int64_t size, stride, n_partials, task_size


cdef void drain_range(void *context, int64_t index, void *workspace) noexcept nogil:
    cdef partial_sums *sums = <partial_sums *>context
    cdef int64_t i, p, count, first = index * sums.task_size, end = min(first + sums.task_size, sums.size)
    cdef double *total
    cdef double *partial
    while first < end:
        count, total = min(2048, end - first), sums.total + first  # stays in the L1 cache
        for p in range(sums.n_partials):
            partial = sums.partials + p * sums.stride + first
            for i in range(count):
                total[i] += partial[i]
                partial[i] = 0
        first += count


def drain_partials(cnp.ndarray partials not None, cnp.ndarray total not None, int n_threads):
    """Adds the start of each row of `partials` to the flattened `total`, in order, and resets it to zero."""
    cdef partial_sums sums
    sums.n_partials, sums.stride = (<object>partials).shape
    sums.size = cnp.PyArray_SIZE(total)
    if sums.stride < sums.size:
        raise ValueError(f"partials has {sums.stride} columns, expected at least {sums.size}.")
    sums.total = <double *>get_output_pointer(total, cnp.NPY_FLOAT64, sums.size)
    sums.partials = <double *>get_output_pointer(partials, cnp.NPY_FLOAT64, sums.n_partials * sums.stride)
    cdef int64_t n_tasks = count_copy_tasks(sums.size * sums.n_partials)
    sums.task_size = round_up((sums.size + n_tasks - 1) // n_tasks, 8)
    run_native_tasks(drain_range, &sums, n_tasks, 0, n_threads)
