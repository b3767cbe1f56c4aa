/*
 * A tap for a process that may not open one: a packet socket, whose ioctls are answered here. The
 * program is linked with --wrap=ioctl.
 */
#pragma once

#include "devices/net.h"

struct fake_tap {
    int far_fd; /* Where the guest's frames come out, each after its virtio header. */
    bool without_header;
    unsigned long offloads;
};

extern struct fake_tap fake_tap;

/* Attaches a net device, with the rest of `config`, to a new tap. */
void fake_tap_attach(struct net_config config);
/* The same with a stream as passt's, at `config.name`. Its far end is in `fake_tap` too. */
void fake_passt_attach(struct net_config config);
