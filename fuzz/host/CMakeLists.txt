add_library(fake_host OBJECT fake_descriptors.c fake_files.c fake_ring.c fake_streams.c)
wrap_functions(fake_host
    calloc clock_gettime close epoll_create1 epoll_ctl epoll_pwait eventfd eventfd_write fcntl
    freeifaddrs getifaddrs ioctl mmap
    accept4 connect readv shutdown socket unix_listen write writev
    fallocate fdatasync fgetxattr flock fsetxattr lseek open preadv pwritev recvmsg sendmsg
    socketpair statx unlink
    io_uring_enable_rings io_uring_queue_exit io_uring_queue_init io_uring_register
    io_uring_register_files io_uring_register_iowq_max_workers io_uring_register_restrictions
    io_uring_submit io_uring_submit_and_wait)
