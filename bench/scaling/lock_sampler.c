/* Counts the SIGALRM ticks at which one thread holds the interpreter lock, whichever library releases it. */
#include <pthread.h>
#include <signal.h>

int PyGILState_Check(void);
int PyErr_SetInterruptEx(int signal_number);

enum { TICKS_PER_PYTHON_HANDLER = 8 };

volatile long tick_counts[2]; /* without and with the lock */
static pthread_t sampled_thread;

static void count_tick(int signal_number) {
    if (!pthread_equal(pthread_self(), sampled_thread)) return;
    tick_counts[PyGILState_Check() != 0]++;
    if ((tick_counts[0] + tick_counts[1]) % TICKS_PER_PYTHON_HANDLER == 0) PyErr_SetInterruptEx(signal_number);
}

/* Samples the calling thread. Call it after `signal.signal`, whose handler then runs at some of the ticks. */
int install_sampler(void) {
    sampled_thread = pthread_self();
    return sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_tick, .sa_flags = SA_RESTART}, 0);
}
