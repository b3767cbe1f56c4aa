/* The lines that open a connection through the monitor's vsock socket. Any thread. */
#pragma once

#include "protocol/wire.h"

#define GREETING_TEXT_OF(number) #number
#define GREETING_FOR(port)       "CONNECT " GREETING_TEXT_OF(port) "\n"
#define GREETING_REQUEST         GREETING_FOR(PROTOCOL_PORT)

/* The monitor's answer, "OK PORT\n". Set `due`, and leave the rest zero. */
struct greeting {
    bool due;
    uint8_t length;
    char line[sizeof("OK 4294967295")];
};

/*
 * Reads what has come of the line, and no byte after it. Never waits. Returns 0, with `due` cleared
 * once the line is whole; or -1, with errno ECONNRESET if that is because the connection has ended.
 */
int greeting_receive(struct greeting *greeting, int fd, struct error *err);
