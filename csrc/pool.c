/* The job queue of the thread pool. It takes only the portable locks from Python. Contract: pool.h. */
#include <Python.h>

#include "pool.h"

enum { JOB_POLL_MICROSECONDS = 250, LOCK_POLL_MICROSECONDS = 40, POLLS_PER_CLOCK_READ = 16 };
enum { CALLER_SLEEPS = 1 << 30 }; /* a flag in mw_job.n_workers */
typedef enum { POLLING, BUSY, SLEEPING } worker_state;

typedef struct worker {
    int index;
    _Atomic worker_state state;
    PyThread_type_lock wake_lock; /* held, except between a wake-up call and the worker's return from sleep */
    struct worker *next_worker, *next_to_wake;
} worker;

static PyThread_type_lock queue_lock; /* guards both lists, and every change of a worker to or from SLEEPING */
static mw_job *open_jobs;             /* newest first */
static worker *workers;               /* by increasing index */
/* Each polled counter has a cache line of its own. */
static _Alignas(128) _Atomic unsigned n_opened_jobs;
static _Alignas(128) _Atomic unsigned n_gil_transitions; /* odd while a thread is presumed to hold the GIL */

int64_t mw_get_microseconds(void) {
    PyTime_t now;
    PyTime_MonotonicRaw(&now);
    return now / 1000;
}

typedef struct {
    int64_t duration, deadline; /* in microseconds */
    int n_polls;
} poll_timer;

/* Pauses briefly, and returns whether the timer is still running. The first call starts it. */
static int continue_polling(poll_timer *timer) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (timer->n_polls++ % POLLS_PER_CLOCK_READ) return 1;
    const int64_t now = mw_get_microseconds();
    if (!timer->deadline) timer->deadline = now + timer->duration;
    return now < timer->deadline;
}

static void lock_queue(void) {
    poll_timer timer = {.duration = LOCK_POLL_MICROSECONDS};
    for (int wait = NOWAIT_LOCK; !PyThread_acquire_lock(queue_lock, wait);) wait = !continue_polling(&timer);
}

static void unlock_queue(void) { PyThread_release_lock(queue_lock); }

static PyThread_type_lock allocate_held_lock(void) {
    PyThread_type_lock lock = PyThread_allocate_lock();
    if (lock) PyThread_acquire_lock(lock, WAIT_LOCK);
    return lock;
}

int mw_reset_pool(void) {
    open_jobs = NULL, workers = NULL;
    n_gil_transitions = 0;
    return (queue_lock = PyThread_allocate_lock()) != NULL;
}

void *mw_add_worker(void) {
    worker *added = PyMem_RawCalloc(1, sizeof *added), **end = &workers;
    if (!added || !(added->wake_lock = allocate_held_lock())) return PyMem_RawFree(added), NULL;
    lock_queue();
    for (; *end; end = &(*end)->next_worker) added->index++;
    *end = added;
    unlock_queue();
    return added;
}

int64_t mw_claim_task(mw_job *job) {
    const int64_t index = job->next_task++;
    return index < job->n_tasks ? index : -1;
}

void mw_discard_tasks(mw_job *job) { job->next_task = job->n_tasks; }

/* Returns an open job in which `self` has claimed task `index`, or NULL. */
static mw_job *join_job(worker *self, int64_t *index) {
    lock_queue();
    mw_job *job = open_jobs;
    while (job && (self->index >= job->n_threads - 1 || (*index = mw_claim_task(job)) < 0)) job = job->next_job;
    if (job) {
        job->n_workers++;
        self->state = BUSY;
    }
    unlock_queue();
    return job;
}

static void sleep_until_woken(worker *self, unsigned n_seen_jobs) {
    lock_queue();
    const int sleeps = n_opened_jobs == n_seen_jobs;
    if (sleeps) self->state = SLEEPING;
    unlock_queue();
    if (sleeps) PyThread_acquire_lock(self->wake_lock, WAIT_LOCK);
}

void mw_serve_jobs(void *argument) {
    worker *self = argument;
    poll_timer timer = {0};
    for (;;) {
        const unsigned n_seen_jobs = n_opened_jobs;
        int64_t index;
        mw_job *job = join_job(self, &index);
        if (job) {
            timer = (poll_timer){.duration = job->polls ? JOB_POLL_MICROSECONDS : 0};
            job->run_as_worker(job, index);
            self->state = POLLING;
            if (job->n_workers-- == CALLER_SLEEPS + 1) PyThread_release_lock(job->completion_lock);
            continue;
        }
        while (n_opened_jobs == n_seen_jobs && continue_polling(&timer)) continue;
        if (n_opened_jobs == n_seen_jobs) {
            sleep_until_woken(self, n_seen_jobs);
            timer.deadline = timer.n_polls = 0; /* if it wakes too late for this job, it is in time for the next */
        }
    }
}

void mw_open_job(mw_job *job) {
    worker *to_wake = NULL;
    int64_t n_needed = job->n_tasks - job->next_task;
    lock_queue();
    job->next_job = open_jobs, open_jobs = job;
    for (worker *each = workers; each && each->index < job->n_threads - 1 && n_needed > 0; each = each->next_worker) {
        const worker_state state = each->state;
        n_needed -= state != BUSY;
        if (state != SLEEPING) continue;
        each->state = POLLING;
        each->next_to_wake = to_wake, to_wake = each;
    }
    n_opened_jobs++;
    unlock_queue();
    while (to_wake) {
        PyThread_type_lock wake_lock = to_wake->wake_lock;
        to_wake = to_wake->next_to_wake;
        PyThread_release_lock(wake_lock);
    }
}

void mw_close_job(mw_job *job) {
    mw_discard_tasks(job);
    lock_queue();
    mw_job **link = &open_jobs;
    while (*link && *link != job) link = &(*link)->next_job;
    if (*link) *link = job->next_job;
    unlock_queue();
}

int mw_wait_for_workers(mw_job *job, int64_t timeout_microseconds) {
    if (!job->completion_lock) {
        poll_timer timer = {.duration = job->polls ? JOB_POLL_MICROSECONDS : 0};
        while (job->n_workers && continue_polling(&timer)) continue;
        if (!job->n_workers) return 1;
        if (!(job->completion_lock = allocate_held_lock())) return 0;
        if (!atomic_fetch_or(&job->n_workers, CALLER_SLEEPS)) PyThread_release_lock(job->completion_lock);
    }
    if (PyThread_acquire_lock_timed(job->completion_lock, timeout_microseconds, 0) != PY_LOCK_ACQUIRED) return 0;
    PyThread_free_lock(job->completion_lock);
    job->completion_lock = NULL, job->n_workers = 0;
    return 1;
}

void mw_report_gil_release(void) {
    const unsigned count = atomic_load_explicit(&n_gil_transitions, memory_order_relaxed);
    atomic_store_explicit(&n_gil_transitions, (count | 1) + 1, memory_order_relaxed);
}

void mw_poll_for_gil(void) {
#ifndef Py_GIL_DISABLED
    poll_timer timer = {.duration = LOCK_POLL_MICROSECONDS};
    for (unsigned last_count = 0;;) {
        unsigned count = atomic_load_explicit(&n_gil_transitions, memory_order_relaxed);
        if (count % 2 == 0 && atomic_compare_exchange_strong_explicit(&n_gil_transitions, &count, count + 1,
                                                                      memory_order_relaxed, memory_order_relaxed))
            return;
        if (count != last_count) last_count = count, timer.deadline = 0;
        if (!continue_polling(&timer)) return;
    }
#endif
}
