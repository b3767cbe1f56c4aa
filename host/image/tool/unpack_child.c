#include "host/image/tool/unpack_child.h"

#include "base/io.h"
#include "host/common/keeper_protocol.h"
#include "host/image/tool/unpack_jail.h"
#include "jail/helper_jail.h"
#include "jail/jail_thread.h"

#include <jansson.h>
#include <string.h>

struct unpack_child {
    int channel_fd;
    bool is_strict;
    struct progress progress;
    struct unpack_report report;
};

static void send_report(struct unpack_child *child, enum unpack_report_kind kind)
{
    child->report.kind = kind;
    if (write_full(child->channel_fd, &child->report, sizeof(child->report)) < 0 ||
        kind == UNPACK_FAILED)
        _exit(EXIT_FAILURE);
}

static void send_progress(struct progress *progress)
{
    struct unpack_child *child = CONTAINER_OF(progress, struct unpack_child, progress);

    child->report.position = progress->position;
    send_report(child, UNPACK_PROGRESS);
}

/* The caller's variables may hold secrets, which could otherwise be written into the image. */
static void forget_environment(void)
{
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    clearenv();
}

static int enter_jail(struct unpack_child *child, const struct source *source, struct error *err)
{
    const struct jail *jail = source->is_directory ? &unpack_tree_jail : &unpack_archive_jail;
    int fds[] = {
        child->channel_fd,
        source->folder.top_fd,
#ifdef JAIL_SANITIZED
        STDERR_FILENO,
#endif
    };
    struct jail_site site = {0};
    struct jail_outcome outcome;

    json_object_seed(0); /* It reads /dev/urandom. */
    forget_environment();
    if (source->is_directory)
        view_add_open(&site.view, &jail->spec->directories[0], source->folder.top_fd);
    if (jail_keep_only_fds(fds, ARRAY_SIZE(fds), err) < 0 ||
        jail_enter_alone(jail, &site, &outcome, err) < 0)
        return -1;
    for (const struct jail_layer *layer = outcome.layers; layer < outcome.layers + JAIL_LAYERS;
         layer++) {
        if (!layer->missing)
            continue;
        if (child->is_strict)
            return error_host(err,
                              "this host lacks the jail's %s layer (%s); enable it, or use "
                              "--jail auto to import without it",
                              layer->name, layer->missing);
        error_set(err, ERROR_HOST, "%s layer (%s)", layer->name, layer->missing);
        send_report(child, UNPACK_WARNING);
    }
    return 0;
}

void unpack_child_run(struct source *source, int channel_fd, bool is_strict)
{
    struct unpack_child child = {channel_fd, is_strict, *source->spool.progress};
    struct error *err = &child.report.err;
    struct control_message files;

    child.progress.forward = send_progress;
    source->spool.progress = &child.progress;
    if (enter_jail(&child, source, err) < 0 || source_survey(source, &child.report.survey, err) < 0)
        send_report(&child, UNPACK_FAILED);
    send_report(&child, UNPACK_DONE);

    if (control_receive(channel_fd, &files, 0) != 1)
        _exit(EXIT_FAILURE);
    if (source_load(source, files.fds[0], err) < 0 || source_write(source, files.fds[1], err) < 0)
        send_report(&child, UNPACK_FAILED);
    send_report(&child, UNPACK_DONE);
    _exit(EXIT_SUCCESS);
}
