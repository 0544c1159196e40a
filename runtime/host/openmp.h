/* ged's own implementation of the few OpenMP functions that oneDNN calls, on ged_parallel
 * (parallel.h).
 *
 * The executable exports them, so they take the place of libgomp's. oneDNN then runs on the
 * device's threads: a parallel region always has the number of threads that its primitive (oneDNN's
 * generated code) was made for, no OMP_ variable has any effect, and no thread starts within a
 * kernel. runtime/CMakeLists.txt refuses a build of oneDNN that needs any other function. */
#pragma once

/* Sets the number of threads for the primitives that the calling thread makes or runs from now on.
 * The default is 1. */
void omp_set_num_threads(int threads);

int omp_get_max_threads(void);
int omp_get_num_threads(void);
int omp_get_thread_num(void);
int omp_in_parallel(void);
void GOMP_parallel(void (*run)(void *data), void *data, unsigned threads, unsigned flags);
void GOMP_barrier(void);
