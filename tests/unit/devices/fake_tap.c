#include "tests/unit/devices/fake_tap.h"

#include "base/unix_socket.h"
#include "tests/unit/devices/driver.h"

#include <assert.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

struct fake_tap fake_tap = {-1};

static bool is_tap(int fd)
{
    int type;

    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0 &&
           type == SOCK_SEQPACKET;
}

WRAP(int, ioctl, int fd, unsigned long request, void *argument)
{
    if (!is_tap(fd))
        return __real_ioctl(fd, request, argument);
    if (request == TUNGETIFF)
        ((struct ifreq *)argument)->ifr_flags =
            IFF_TAP | (fake_tap.without_header ? 0 : IFF_VNET_HDR);
    else if (request == TUNSETOFFLOAD)
        fake_tap.offloads = (uintptr_t)argument;
    else
        assert(request == TUNSETVNETHDRSZ && *(int *)argument == 12);
    return 0;
}

void fake_tap_attach(struct net_config config)
{
    struct error err;
    int pair[2];

    assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
    close_fd(&fake_tap.far_fd);
    fake_tap.far_fd = pair[1];
    config.backend = NET_TAP_FD;
    config.fd = pair[0];
    guest_attach(net_create(&config, &guest.host, &err), &err);
    close(pair[0]);
}

void fake_passt_attach(struct net_config config)
{
    struct error err;
    AUTO_CLOSE int listener = unix_listen(config.name, &err);

    config.backend = NET_PASST;
    guest_attach(net_create(&config, &guest.host, &err), &err);
    close_fd(&fake_tap.far_fd);
    fake_tap.far_fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    unlink(config.name);
}
