/*
 * Restored memory that another process serves through userfaultfd, with Firecracker's handshake.
 * Control thread only: connect before the process's jail, then watch, and only then touch RAM.
 */
#pragma once

#include "base/error.h"
#include "base/guest_memory.h"

/* The thread that watches the handler. A link's filter is the narrowest that lets it wait. */
#define PAGE_HANDLER_THREAD "uffd"
#define PAGE_HANDLER_ROLE   JAIL_NET

/* It lives as long as the process. */
struct page_handler {
    /* Held, since missing pages would turn into zeros once nobody has it. */
    int fault_fd;
    int socket_fd, process_fd; /* The second is -1 if the handler's process cannot be seen. */
    int epoll_fd, control_fd;
    _Atomic uint32_t is_watched;
};

/* Hands the faults of `memory` to whoever listens at `path`. After a failure nothing is left. */
int page_handler_connect(struct page_handler *handler, const struct guest_memory *memory,
                         const char *path, struct error *err);

/*
 * Starts a thread that ends the monitor when the handler is gone. The control thread could not: it
 * may itself be waiting for a page.
 */
int page_handler_watch(struct page_handler *handler, int control_fd, struct error *err);
