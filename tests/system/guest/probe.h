/* The system tests' tool, run both in guests and on the host. Any failure ends it with a message.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct endpoint {
    const struct endpoint_kind *kind;
    const char *address;
    int listener; /* -1 unless connections are accepted. */
    bool writing;
};

/* `text` is KIND:ADDRESS. A listening endpoint listens from here on. */
struct endpoint endpoint_parse(const char *text, bool writing);

/* The file, or the next connection. Connecting is tried again until somebody listens. */
int endpoint_open(const struct endpoint *endpoint);

/* `arguments` are ENDPOINT SEED BYTES [CONNECTIONS]. Returns false if there is no such mode. */
bool traffic_run(const char *mode, char **arguments);

/* Sends back whatever each connection brings, for ever. */
_Noreturn void traffic_echo(const char *endpoint_text);

/* Keeps the FPU, a disk and two echo servers busy, checking every result, until it is killed. */
_Noreturn void endure_run(const char *disk, const char *tcp_echo, const char *vsock_echo);

/* Acts as the guest's init, and runs the commands that arrive on the console. */
_Noreturn void init_run(void);

uint64_t parse_number(const char *text);
