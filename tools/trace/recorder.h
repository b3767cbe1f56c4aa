/*
 * Records every device that the process creates, to tools/trace/trace_file.h. A device's code runs
 * on its own thread, on vCPU threads and on the control thread; here they take turns, so that its
 * records have one order.
 */
#pragma once

/* On a vCPU's thread. */
void recorder_set_cpu(unsigned index);
