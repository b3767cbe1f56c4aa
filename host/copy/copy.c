#include "host/copy/copy.h"

#include "host/copy/sweeper.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The last component of `path`, or "." where that names no file of its own: "/", "..". */
static void source_name(const char *path, char name[PATH_MAX])
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    const char *last = slash ? slash + 1 : path;

    snprintf(name, PATH_MAX, "%.*s", (int)(path + end - last), last);
    if (!*name || strcmp(name, "..") == 0)
        memcpy(name, ".", sizeof("."));
}

static int send_request(struct wire_link *link, enum frame_type type, const char *path,
                        const char *name, const char *user, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, type);
    wire_add_text(&request, "path", path);
    wire_add_text(&request, "name", name);
    wire_add_text(&request, "user", user);
    if (type == FRAME_GET)
        wire_add_number(&request, "tree", TREE_LEVEL);
    int result = wire_send(link, &request, err);
    wire_buffer_free(&request);
    return result;
}

/* Returns whether the OK names tree level 2 or a later one, or -1. */
static int await_ok(struct wire_link *link, struct error *err)
{
    AUTO_FREE void *storage = malloc(WIRE_FRAME_BYTES);
    struct frame answer;

    if (!storage)
        return error_host(err, "cannot copy: %m");
    if (wire_receive(link, storage, &answer, err) < 0)
        return -1;
    if (answer.type != FRAME_OK)
        return wire_blame(link, WIRE_PEER, frame_error(&answer, err));
    return frame_number(&answer, "tree", 1) >= 2;
}

int copy_begin_put(struct wire_link *link, const struct copy_request *request, const char *name,
                   bool *is_level_2, struct error *err)
{
    if (send_request(link, FRAME_PING, NULL, NULL, NULL, err) < 0)
        return -1;
    int answer = await_ok(link, err);
    if (answer < 0)
        return -1;
    *is_level_2 = answer;
    return send_request(link, FRAME_PUT, request->destination, name, request->user, err);
}

int copy_finish_put(struct wire_link *link, struct error *err)
{
    return await_ok(link, err) < 0 ? -1 : 0;
}

int copy_begin_get(struct wire_link *link, const struct copy_request *request,
                   struct tree_target *target, char name[PATH_MAX], struct error *err)
{
    source_name(request->source, name);
    *target = (struct tree_target){
        .path = request->destination,
        .name = name,
        .max_bytes = request->max_bytes ? request->max_bytes : COPY_DEFAULT_MAX_BYTES,
        .max_entries = request->max_entries ? request->max_entries : COPY_DEFAULT_MAX_ENTRIES,
    };
    return send_request(link, FRAME_GET, request->source, NULL, NULL, err);
}

int copy_to_guest(struct wire_link *link, const struct copy_request *request,
                  struct copy_totals *totals, struct error *err)
{
    char name[PATH_MAX];
    struct stat status;
    bool is_level_2;

    if (stat(request->source, &status) < 0)
        return error_host(err, "cannot read %s: %m", request->source);
    source_name(request->source, name);
    if (copy_begin_put(link, request, name, &is_level_2, err) < 0 ||
        tree_send(link, request->source, is_level_2, totals, err) < 0)
        return -1;
    return copy_finish_put(link, err);
}

int copy_from_guest(struct wire_link *link, const struct copy_request *request,
                    struct copy_totals *totals, struct error *err)
{
    struct sweeper sweeper = SWEEPER_IDLE;
    struct tree_target target;
    char name[PATH_MAX];

    if (copy_begin_get(link, request, &target, name, err) < 0)
        return -1;
    target.announce_draft = sweeper_watch;
    target.context = &sweeper;

    int result = tree_receive(link, &target, totals, err);
    sweeper_stop(&sweeper);
    return result;
}
