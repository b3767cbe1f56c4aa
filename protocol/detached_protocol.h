/*
 * Detached commands, in the frames of protocol/protocol.h. The init of release 0.1.0 has none of
 * this: it gives no ID, discards the output, and answers LIST and WATCH with ERROR.
 *
 * EXEC with `detach` may have [tag], a number of the host's choice that comes back in the reports.
 * Its OK has `id`, which counts from 1. Init keeps the command's latest output and its status.
 *
 * LIST is answered with an ENTRY for each command, oldest first, and then OK. An ENTRY has
 *   id, pid, started_ns (since 1970)
 *   arg...           as many bytes of them as DETACHED_ARGUMENTS_BYTES allows, else [truncated]
 *   output_bytes     all that it has written; dropped_bytes of those are no longer kept
 *   [ended_ns]       and the fields of EXIT, once it has ended
 *
 * WATCH is the last request of its connection. To close that connection does not kill the command.
 *   [id]             otherwise the latest command, or with `signal` the latest that runs
 *   [signal]         is sent first. SIGKILL reaches all that the command started
 *   [output]         a flag: send the output, from its oldest byte that is kept
 *   [wait]           a flag: go on until the command has ended
 * OK (id) is followed by STDOUT, STDERR and DROPPED, and last by EXIT: the command's with `wait`,
 * and otherwise one of status 0. The host may send SIGNAL. ERROR has [not_found], a flag, if there
 * is no such command, or if a signal was meant for one that has ended.
 *
 * Reports. Init connects to the host's vsock port DETACHED_REPORT_PORT, sends one frame and waits
 * for OK. If nobody listens, the report is dropped. A restore may have the last one sent again.
 * Each has serial (which counts the reports), id and [tag].
 *   ENDED            the fields of EXIT
 *   VICTIM           name: a process of the command was killed for lack of memory
 */
#pragma once

#include "base/util.h"

#define DETACHED_REPORT_PORT      1025
#define DETACHED_REPORT_MAX_BYTES 512

#define DETACHED_ARGUMENTS_BYTES 1024
/* One that has ended counts as running while what it left behind holds its output open. */
#define DETACHED_RUNNING_MAX 1024
#define DETACHED_ENDED_MAX   100

/* What is kept of one command's output, and of all of them together. */
#define DETACHED_OUTPUT_BYTES     MIB
#define DETACHED_ALL_OUTPUT_BYTES (4 * MIB)
