/* Forks a guest: its keeper lends a snapshot, and each fork is started from that as a clone is. */
#include "host/common/file_helpers.h"
#include "host/common/labels.h"
#include "host/lib/guest_config.h"
#include "host/lib/guest_start.h"

#include <fcntl.h>

#define FORKS_MAX 1024

struct fork_request {
    const thimble_guest *parent;
    struct frame given;
    const char *const *names;
    size_t count;
    unsigned flags;
    const char *snapshot;
    struct frame inherited; /* All of the parent's options. */
};

static int check_request(const struct fork_request *request, struct error *err)
{
    if (request->count == 0 || request->count > FORKS_MAX)
        return error_config(err, "ask for 1 to %d forks at a time, not %zu", FORKS_MAX,
                            request->count);
    for (size_t i = 0; request->names && i < request->count; i++) {
        if (check_guest_name(request->names[i], err) < 0)
            return -1;
    }

    static const char *const settled[] = {"name",   "from",    "rootfs",    "workspace",
                                          "kernel", "cmdline", "init",      "image",
                                          "pull",   "initrd",  "cloud-init"};
    for (size_t i = 0; i < ARRAY_SIZE(settled); i++) {
        if (frame_text(&request->given, settled[i]))
            return error_config(err, "a fork takes no --%s; leave it out", settled[i]);
    }
    return 0;
}

static int check_link(const struct fork_request *request, struct error *err)
{
    struct settings parent;
    int result = settings_read(&request->inherited, &parent, err);
    bool has_tap = result == 0 && parent.net && skip_prefix(parent.net, "tap=");

    settings_free(&parent);
    if (has_tap && (request->count > 1 || !frame_text(&request->given, "net")))
        return error_config(err,
                            "guest %s is on a tap, which forks cannot share; make one at a time, "
                            "each with its own --net tap=NAME and --address",
                            request->parent->name);
    return result;
}

static const char *source_of(const struct frame *options)
{
    if (frame_text(options, "parent"))
        return frame_text(options, "source");
    if (frame_text(options, "image"))
        return frame_text(options, "image");
    return frame_text(options, frame_text(options, "from") ? "from" : "rootfs");
}

static thimble_guest *begin_fork(const struct fork_request *request, size_t index,
                                 struct error *err)
{
    thimble_config config = {.progress_fd = -1};
    struct wire_buffer *options = &config.settings;

    control_begin(options, CONTROL_SETTINGS);
    settings_inherit(options, &request->inherited, &request->given);
    labels_inherit(options, &request->inherited, &request->given);
    add_fields(options, &request->given);
    wire_add_text(options, "name", request->names ? request->names[index] : NULL);
    wire_add_text(options, "from", request->snapshot);
    wire_add_text(options, CONTROL_SEED_KEY, frame_text(&request->inherited, CONTROL_SEED_KEY));
    wire_add_text(options, "parent", request->parent->name);
    wire_add_text(options, "source", source_of(&request->inherited));

    thimble_guest *guest = guest_begin_start(&config, request->flags, err);
    wire_buffer_free(options);
    return guest;
}

/* The first failure is the one that is told. */
static int start_all(const struct fork_request *request, thimble_guest **forks, struct error *err)
{
    size_t begun = 0;
    struct error later;

    while (begun < request->count && (forks[begun] = begin_fork(request, begun, err)))
        begun++;

    bool failed = begun < request->count;
    for (size_t i = 0; i < begun; i++)
        failed |= guest_await_start(forks[i], failed ? &later : err) < 0;
    for (size_t i = 0; failed && i < begun; i++) {
        thimble_stop(forks[i], NULL);
        thimble_close(forks[i]);
        forks[i] = NULL;
    }
    return failed ? -1 : 0;
}

static int fork_guest(struct fork_request request, thimble_guest **forks, struct error *err)
{
    struct wire_buffer message = {0};
    struct control_message answer;
    AUTO_FREE char *storage = NULL;

    if (check_request(&request, err) < 0)
        return -1;
    control_begin(&message, CONTROL_FORK);
    AUTO_CLOSE int loan_fd = guest_call(request.parent, &message, NEVER_NS, &answer, err);
    if (loan_fd < 0)
        return -1;

    AUTO_CLOSE int options_fd = answer.fds[0];
    request.snapshot = frame_text(&answer.frame, "path");
    bool failed =
        frame_from_file(options_fd, CONTROL_SETTINGS, &request.inherited, &storage, err) < 0 ||
        check_link(&request, err) < 0 || start_all(&request, forks, err) < 0;
    /* The keeper would, but freeing large files is slow work. */
    remove_tree(AT_FDCWD, request.snapshot);
    return failed ? -1 : 0;
}

int thimble_fork(thimble_guest *guest, const thimble_config *config, unsigned flags,
                 const char *const *names, size_t count, thimble_guest **forks,
                 struct thimble_error *error)
{
    struct fork_request request = {guest, .names = names, .count = count, .flags = flags};
    struct error err;

    if (config)
        request.given = buffered_frame(&config->settings);
    if (config && config->settings.failed ? error_memory(&err) : fork_guest(request, forks, &err))
        return error_export(&err, error);
    return 0;
}
