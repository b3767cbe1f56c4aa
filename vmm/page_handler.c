#include "vmm/page_handler.h"

#include "base/sync.h"
#include "base/unix_socket.h"
#include "jail/jail_thread.h"
#include "vmm/fatal.h"
#include "vmm/vmm_jail.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define FAULT_DEVICE "/dev/userfaultfd"
/* Firecracker's handlers read this much, once. */
#define GREETING_BYTES 1024

/* KVM's faults are the kernel's, and not everybody may handle those. */
static int open_faults(const struct guest_memory *memory, struct error *err)
{
    AUTO_CLOSE int device_fd = open(FAULT_DEVICE, O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int fd = device_fd < 0
                            ? (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK)
                            : ioctl(device_fd, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK);
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_EVENT_REMOVE};
    struct uffdio_register range = {{(uintptr_t)memory->host, memory->size_bytes},
                                    UFFDIO_REGISTER_MODE_MISSING};

    if (fd < 0)
        return error_host(
            err, "cannot make a userfaultfd: %m; let this user read and write " FAULT_DEVICE
                 ", or set the sysctl vm.unprivileged_userfaultfd to 1");
    if (ioctl(fd, UFFDIO_API, &api) < 0 || ioctl(fd, UFFDIO_REGISTER, &range) < 0)
        return error_host(err, "userfaultfd refuses the guest's memory: %m; use \"File\"");
    return take_fd(&fd);
}

/* Despite its name, page_size_kib is in bytes too. */
static int greet(int socket_fd, int fault_fd, const struct guest_memory *memory)
{
    char text[GREETING_BYTES];
    size_t length = 0;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } rights = {.room = {0}};

    for (unsigned i = 0; i < memory->region_count; i++) {
        const struct guest_region *region = &memory->regions[i];

        length +=
            (size_t)snprintf(text + length, sizeof(text) - length,
                             "%c{\"base_host_virt_addr\":%" PRIuPTR ",\"size\":%" PRIu64
                             ",\"offset\":%" PRIu64 ",\"page_size\":%d,\"page_size_kib\":%d}",
                             i ? ',' : '[', (uintptr_t)memory->host + region->host_offset,
                             region->size_bytes, region->host_offset, getpagesize(), getpagesize());
    }
    text[length++] = ']';
    rights.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), &fault_fd, sizeof(fault_fd));

    struct msghdr message = {.msg_iov = &(struct iovec){text, length},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};
    return sendmsg(socket_fd, &message, MSG_NOSIGNAL) == (ssize_t)length ? 0 : -1;
}

int page_handler_connect(struct page_handler *handler, const struct guest_memory *memory,
                         const char *path, struct error *err)
{
    AUTO_CLOSE int fault_fd = open_faults(memory, err);
    AUTO_CLOSE int socket_fd = fault_fd < 0 ? -1 : unix_connect(path, err);
    struct ucred peer = {0};

    if (socket_fd < 0)
        return -1;
    if (greet(socket_fd, fault_fd, memory) < 0)
        return error_host(err, "the page fault handler at %s hung up: %m; see its log", path);
    getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    handler->process_fd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    handler->fault_fd = take_fd(&fault_fd);
    handler->socket_fd = take_fd(&socket_fd);
    return 0;
}

/*
 * Some handlers close the connection and go on, and some leave it to a child. So one is gone only
 * when the connection and the process have both ended.
 */
static void *watch(void *argument)
{
    struct page_handler *handler = argument;
    int fds[] = {handler->epoll_fd, handler->control_fd, STDERR_FILENO};
    struct epoll_event event;
    struct error err;

    fatal_name_thread(PAGE_HANDLER_THREAD);
    if (jail_keep_only_fds(fds, ARRAY_SIZE(fds), &err) < 0 ||
        jail_install_filter(&vmm_jail, PAGE_HANDLER_ROLE, false, &err) < 0)
        fatal_fail(ENDING_HOST_ERROR, "has no jail: %s", err.message);
    handler->is_watched = true;
    futex_wake_all(&handler->is_watched);

    for (int living = handler->process_fd < 0 ? 1 : 2; living > 0;)
        living -= epoll_pwait(handler->epoll_fd, &event, 1, -1, NULL) == 1;
    fatal_fail(ENDING_HOST_ERROR, "found that the page fault handler has ended, so the guest has "
                                  "lost its memory; see the handler's log, and restore again");
}

static int add_once(int epoll_fd, int fd, uint32_t events)
{
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){events | EPOLLONESHOT});
}

int page_handler_watch(struct page_handler *handler, int control_fd, struct error *err)
{
    int epoll_fd = handler->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    pthread_t id;

    handler->control_fd = control_fd;
    /* A hang-up is reported without being asked for. */
    if (epoll_fd < 0 || add_once(epoll_fd, handler->socket_fd, 0) < 0 ||
        (handler->process_fd >= 0 && add_once(epoll_fd, handler->process_fd, EPOLLIN) < 0))
        return error_host(err, "cannot watch the page fault handler: %m; raise ulimit -n");
    errno = pthread_create(&id, NULL, watch, handler);
    if (errno)
        return error_host(err,
                          "cannot create thread " PAGE_HANDLER_THREAD ": %m; raise the limit on "
                          "processes (ulimit -u, or the cgroup's pids.max)");
    while (!handler->is_watched)
        futex_wait(&handler->is_watched, false);
    return 0;
}
