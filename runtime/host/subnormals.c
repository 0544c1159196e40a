#include "runtime/host/subnormals.h"

/* ThreadSanitizer runs handlers late, when the interrupted registers are gone. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <pmmintrin.h>
#include <signal.h>

#include "runtime/host/parallel.h"
#include "runtime/host/preempt.h"

enum { FLUSH_BITS = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON };

static _Thread_local volatile sig_atomic_t is_flushing;

static void start_flushing(int number, siginfo_t *info, void *interrupted) {
  (void)info;
  ged_preemption_t *preemption = ged_preemption;
  if (!preemption || !preemption->yield || !ged_cancelled(preemption->cancel)) return;
  preemption->stopped = true;
  is_flushing = true;
  ((ucontext_t *)interrupted)->uc_mcontext.fpregs->mxcsr |= FLUSH_BITS;
  ged_parallel_signal_helpers(number);
}

void ged_subnormals_flush(pthread_t thread) {
  sigaction(
      SIGURG,
      &(struct sigaction){.sa_sigaction = start_flushing, .sa_flags = SA_SIGINFO | SA_RESTART},
      NULL);
  pthread_kill(thread, SIGURG);
}

void ged_subnormals_restore(void) {
  atomic_signal_fence(memory_order_seq_cst);
  if (is_flushing) _mm_setcsr(_mm_getcsr() & ~(unsigned)FLUSH_BITS);
  is_flushing = false;
}
#else
void ged_subnormals_flush(pthread_t thread) { (void)thread; }
void ged_subnormals_restore(void) {}
#endif
