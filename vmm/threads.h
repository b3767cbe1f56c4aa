/* Creates the vCPU and device threads, each inside its own jail. Control thread, once. */
#pragma once

#include "vmm/machine.h"

/*
 * Returns when every thread holds only its own descriptors and is filtered, and the control
 * thread has closed its copies. The threads wait, paused.
 */
int threads_start(struct machine *machine, struct error *err);
