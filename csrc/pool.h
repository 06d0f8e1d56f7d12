/* The job queue of the thread pool. No function here needs the interpreter lock (GIL).
 *
 * A job is a range of task indices. Its caller and the idle workers claim them in increasing order. A waiting thread
 * polls for a short time before it sleeps, since waking a thread takes longer than a small job does. */
#ifndef MW_POOL_H
#define MW_POOL_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct mw_job mw_job;
struct mw_job {
    /* Runs on each worker that joins: it runs task `index`, and then those that it gets from mw_claim_task. */
    void (*run_as_worker)(mw_job *job, int64_t index);
    void *context;
    int64_t n_tasks;
    int n_threads; /* only workers [0, n_threads - 1) join, so nested jobs together also stay within this count */
    int polls;     /* whether the threads poll; 0 if there are more threads than processors */

    /* Private, and initially zero. */
    _Atomic int64_t next_task;
    _Atomic int n_workers;
    void *completion_lock;
    mw_job *next_job;
};

/* Empties the queue and forgets all workers: at import, and in the child of a fork. Returns 0 if out of memory. */
int mw_reset_pool(void);

/* Registers a worker, which a new thread must then pass to mw_serve_jobs. Returns NULL if out of memory. */
void *mw_add_worker(void);
void mw_serve_jobs(void *worker); /* never returns */

/* Between these two calls, workers may join `job`. Closing discards the unclaimed tasks, and may be repeated. */
void mw_open_job(mw_job *job);
void mw_close_job(mw_job *job);

/* Returns the index of the next unclaimed task, or -1. */
int64_t mw_claim_task(mw_job *job);
void mw_discard_tasks(mw_job *job);

/* Returns whether all workers left the closed `job` within the timeout. Until it returns 1, they may access `job`. */
int mw_wait_for_workers(mw_job *job, int64_t timeout_microseconds);

/* A thread that finds the GIL held sleeps, which costs far more than the few microseconds for which a task holds it.
 * So threads report that they have released it, and poll for such a report before they acquire it. The reports are
 * only hints: the polling ends after a short time without one. */
void mw_report_gil_release(void);
void mw_poll_for_gil(void);

int64_t mw_get_microseconds(void);

#endif
