/* The proofs stop short of the ring. */
#pragma once

struct io_uring {
    int ring_fd;
};
