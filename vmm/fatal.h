/*
 * What ends the monitor from within: a thread that breaks its filter, a fault, a failed assertion.
 * The thread stops where it is, and the control thread cleans up and exits; should that not happen
 * soon, the thread exits by itself.
 */
#pragma once

#include "base/util.h"
#include "vmm/ending.h"

/* On the control thread, once. `finish` runs on that thread, maybe in a handler, and exits. */
void fatal_install(int control_fd, void (*finish)(void *context), void *context);

/* Every other thread calls this first; the kernel gets the name too. `name` outlives it. */
void fatal_name_thread(const char *name);

/* Any thread. The message follows the thread's name. */
_Noreturn void fatal_fail(enum ending ending, const char *format, ...) PRINTF_LIKE(2);

/* ENDING_NONE unless a thread has failed. Then `message` says which and how. */
enum ending fatal_ending(const char **message);
