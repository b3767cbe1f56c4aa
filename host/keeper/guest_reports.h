/*
 * Receives the reports of protocol/detached_protocol.h. Any program in the guest can connect, so a
 * connection gets one small frame, and the oldest makes way when there are too many.
 */
#pragma once

#include "host/keeper/activity.h"
#include "protocol/detached_protocol.h"

#define REPORT_CONNECTIONS_MAX 4

struct report_bytes {
    size_t length;
    char bytes[sizeof(struct frame_header) + DETACHED_REPORT_MAX_BYTES];
};

struct report_connection {
    struct guest_reports *reports;
    struct fd_watch socket;
    struct report_bytes received;
};

struct guest_reports {
    struct reactor *reactor;
    struct activity *activity;
    struct fd_watch listener;
    unsigned accepted_count;
    struct report_connection connections[REPORT_CONNECTIONS_MAX];
    struct report_bytes last; /* To know it again if a restore has it repeated. */
};

void guest_reports_init(struct guest_reports *reports, struct reactor *reactor,
                        struct activity *activity);
/* In each new directory of the monitor. Does nothing for a guest whose events are not wanted. */
int guest_reports_listen(struct guest_reports *reports, struct error *err);
/* Takes over `fd`, a non-blocking connection. */
void guest_reports_add(struct guest_reports *reports, int fd);
