/*
 * What ends the monitor from within: a thread that breaks its filter, a fault, a failed assertion.
 * The thread stops where it is, and the control thread cleans up and exits; should that not happen
 * soon, the thread exits by itself.
 */
#pragma once

#include "vmm/ending.h"

/* On the control thread, once. `finish` runs on that thread, maybe in a handler, and exits. */
void fatal_install(int control_fd, void (*finish)(void *context), void *context);

/* Every other thread calls this first. `name` outlives it. */
void fatal_name_thread(const char *name);

/* For a thread that the guest cannot go on without. `what` follows the thread's name. */
_Noreturn void fatal_host_error(const char *what);

/* ENDING_NONE unless a thread has failed. Then `message` says which and how. */
enum ending fatal_ending(const char **message);
