#include "host/lib/cancel.h"

#include "host/common/deadline.h"
#include "host/common/public_error.h"

static _Thread_local int threads_fd = -1;

void thimble_set_cancel_fd(int fd)
{
    threads_fd = fd;
}

const int *cancel_fd(void)
{
    return threads_fd < 0 ? NULL : &threads_fd;
}

int cancel_error(struct error *err)
{
    return error_coded(err, THIMBLE_ERROR_CANCELLED, "the call was cancelled");
}

int cancel_await(int fd, uint64_t deadline_ns, struct error *err)
{
    struct pollfd watched[] = {{fd, POLLIN}, {threads_fd, POLLIN}};

    if (threads_fd >= 0)
        poll_until(watched, ARRAY_SIZE(watched), deadline_ns);
    return watched[1].revents ? cancel_error(err) : 0;
}
