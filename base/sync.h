/* Waking and waiting between threads. Any thread; safe in a signal handler. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Sleeps while *word equals `seen`. It may return early: call it in a loop. */
void futex_wait(_Atomic uint32_t *word, uint32_t seen);
void futex_wake_all(_Atomic uint32_t *word);

/* For a non-blocking eventfd. */
void event_signal(int event_fd);
