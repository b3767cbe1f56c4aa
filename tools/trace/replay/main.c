/* `thimble replay`. */
#include "base/units.h"
#include "host/cli/flags.h"
#include "tools/trace/replay/replay_report.h"
#include "tools/trace/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define EXIT_DIVERGED 1

static const struct command_flag flags[] = {
    {"list", NULL, "print the records, and run nothing"},
    {"json", NULL, "print JSON; with --list, an object on each line"},
    {"device", "NAME", "use only this device: block0, net0, vsock, console and so on"},
    {"until", "N", "use no record after this one"},
    {"save", "FILE", "write the records that are used to a new trace, and run nothing"},
    {"salvage", NULL, "take a trace that is cut short, damaged or edited, as far as it goes"},
    {0},
};

static const struct syntax syntax = {
    "TRACE",
    "Run a trace from thimble-vmm-trace through the device code, with no KVM, and compare what "
    "the devices do with what they did. The status is 1 if they diverge.",
    flags, .least = 1, .most = 1};

static int open_trace(struct trace *trace, const char *path, bool salvage, uint64_t most_records,
                      struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return error_config(err, "%m; check the path");
    if (!S_ISREG(info.st_mode))
        return error_config(err, "it is not a regular file; name the trace itself");

    const void *data = info.st_size ? mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : "";
    if (data == MAP_FAILED)
        return error_host(err, "cannot map it: %m");
    return trace_open(trace, data, info.st_size, salvage, most_records, err);
}

static int save(const struct trace *trace, int device, const char *path)
{
    static struct writer writer;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return complain("cannot create %s: %m; name a new file", path);
    writer_start(&writer, fd, UINT64_MAX);
    for (struct trace_cursor cursor = trace_cursor(trace, device); cursor_next(&cursor);)
        writer_add(&writer, &cursor.record);
    writer_end(&writer, TRACE_CUT, 0);
    if (!writer.error)
        return 0;
    unlink(path);
    errno = writer.error;
    return complain("cannot write %s: %m; make room, or use another path", path);
}

static int replay(const struct trace *trace, const char *path, int only, bool json)
{
    static struct play plays[TRACE_DEVICES_MAX];
    const struct play *first = NULL;
    unsigned count = 0;

    for (int device = 0; device < TRACE_DEVICES_MAX; device++) {
        if (!trace->names[device][0] || (only != EVERY_DEVICE && device != only))
            continue;

        struct play *play = &plays[count++];
        play_device(play, trace, device);
        if (play->outcome == PLAY_FAILED)
            return complain("cannot replay %s: %s", trace->names[device], play->error.message);
        if (play->outcome != PLAY_SAME && (!first || play->last.index < first->last.index))
            first = play;
    }
    if (first && first->outcome == PLAY_IMPOSSIBLE)
        return complain("%s is damaged at record %" PRIu64 " (%s): %s; --list shows it, and "
                        "--until stops before it",
                        path, first->last.index, record_kinds[first->last.record.type].name,
                        first->error.message);
    report_plays(trace, plays, count, first, json);
    return first ? EXIT_DIVERGED : 0;
}

static int run(const struct invocation *invocation)
{
    const char *path = invocation->operands[0], *name = invocation_flag(invocation, "device");
    const char *until = invocation_flag(invocation, "until");
    const char *saved = invocation_flag(invocation, "save");
    bool json = invocation_flag(invocation, "json"), list = invocation_flag(invocation, "list");
    uint64_t most_records = UINT64_MAX;
    struct trace trace;
    struct error err;

    if (until && parse_number(until, 1, INT64_MAX, &most_records, &err) < 0)
        return complain("--until: %s", err.message);
    if (open_trace(&trace, path, invocation_flag(invocation, "salvage"), most_records, &err) < 0)
        return complain("cannot read %s: %s", path, err.message);

    int device = name ? trace_find_device(&trace, name) : EVERY_DEVICE;
    if (name && device < 0)
        return complain("%s has no device \"%s\"; without --device it shows those it has", path,
                        name);
    if (list)
        report_records(&trace, device, json);
    if (saved)
        return save(&trace, device, saved);
    return list ? 0 : replay(&trace, path, device, json);
}

int main(int argc, char **argv)
{
    AUTO_INVOCATION struct invocation invocation;
    int status = invocation_parse(&invocation, &syntax, argc, argv);

    if (status < 0)
        status = run(&invocation);
    return fflush(stdout) != 0 || ferror(stdout) ? complain("cannot write the output: %m") : status;
}
