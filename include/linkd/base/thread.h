/* Threads. Signals are the control thread's, so every other one starts here. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread that blocks all signals. False if the process may have no more. */
bool thread_spawn(pthread_t *thread, void *(*run)(void *), void *argument);
