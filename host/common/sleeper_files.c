#include "host/common/sleeper_files.h"

#include "host/common/file_helpers.h"

int sleeper_read_file(int directory_fd, const char *path, enum control_type type,
                      struct frame *frame, char **storage, struct error *err)
{
    AUTO_CLOSE int fd = open_regular(directory_fd, path, err);

    *storage = NULL;
    return fd < 0 ? -1 : frame_from_file(fd, type, frame, storage, err);
}

uint64_t sleeper_time_left_ns(const struct frame *mark)
{
    uint64_t ends_ns = frame_number(mark, "ends_ns", NEVER_NS);

    return ends_ns == NEVER_NS ? NEVER_NS : ends_ns - min_u64(ends_ns, clock_ns(CLOCK_REALTIME));
}
