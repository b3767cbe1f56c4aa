#include "tools/trace/trace_file.h"

#include "base/io.h"
#include "base/log.h"
#include "tools/trace/writer.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* How long the end waits for the writer, which a thread that has crashed may be holding. */
#define CLOSE_TRIES    300
#define CLOSE_PAUSE_NS (10 * NS_PER_MS)

static pthread_mutex_t writer_lock = PTHREAD_MUTEX_INITIALIZER;
static struct writer writer;
static bool claimed;

int trace_file_open(const char *path, uint64_t limit_bytes, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_NOCTTY | O_CLOEXEC, 0600);
    char magic[TRACE_MAGIC_BYTES] = "";
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return error_config(err, "cannot write the trace to %s: %m; use another path", path);
    if (!S_ISREG(info.st_mode) ||
        (info.st_size > 0 && (pread_full(fd, magic, sizeof(magic), 0) < 0 ||
                              memcmp(magic, TRACE_MAGIC, sizeof(magic)) != 0)))
        return error_config(err, "%s exists and is not a trace; remove it or use another path",
                            path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_config(err, "another monitor is recording to %s; use another path", path);
    writer_start(&writer, take_fd(&fd), limit_bytes);
    return 0;
}

int trace_file_claim(struct error *err)
{
    if (ftruncate(writer.fd, (off_t)writer.written_bytes) < 0)
        return error_host(err, "cannot empty the trace: %m; use another path");
    claimed = true;
    return 0;
}

void trace_file_rewind(void)
{
    if (writer.written_bytes == 0)
        writer_start(&writer, writer.fd, writer.limit_bytes);
}

void trace_file_add(const struct record *record)
{
    pthread_mutex_lock(&writer_lock);
    writer_add(&writer, record);
    pthread_mutex_unlock(&writer_lock);
}

void trace_file_flush(void)
{
    pthread_mutex_lock(&writer_lock);
    writer_flush(&writer);
    pthread_mutex_unlock(&writer_lock);
}

int trace_file_fd(void)
{
    return writer.fd;
}

int trace_file_close(int exit_status)
{
    uint32_t never_woken = 0;

    if (!claimed)
        return 0;
    /* The filters allow no other timed wait. */
    for (unsigned tries = 0; pthread_mutex_trylock(&writer_lock) != 0; tries++) {
        if (tries == CLOSE_TRIES) {
            log_error("the trace has no end; `thimble replay --salvage` reads what there is");
            return -1;
        }
        syscall(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0,
                &(struct timespec){.tv_nsec = CLOSE_PAUSE_NS}, NULL, 0);
    }
    writer_end(&writer, TRACE_EXITED, exit_status);
    pthread_mutex_unlock(&writer_lock);

    errno = writer.error;
    if (writer.error)
        log_error("cannot write the trace: %m; `thimble replay --salvage` reads what there is");
    else if (writer.full)
        log_warning("the trace reached its limit before the guest ended; raise --trace-limit");
    return writer.error ? -1 : 0;
}
