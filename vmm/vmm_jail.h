/* The monitor's jail, which vmm_jail_spec.c declares. */
#pragma once

#include "jail/jail_spec.h"

enum jail_role {
    JAIL_CONTROL,
    JAIL_VCPU,
    JAIL_BLOCK_URING,
    JAIL_BLOCK_SYNC,
    JAIL_NET,
    JAIL_VSOCK,
    JAIL_CONSOLE,
    JAIL_ROLES,
};

/* The places of its spec's directories. */
enum vmm_directory {
    VMM_SOCKET_DIRECTORY,
    VMM_ALLOWED_DIRECTORY,
};

/* Its optional rules are those that hold only with an API socket. */
extern const struct jail vmm_jail;
