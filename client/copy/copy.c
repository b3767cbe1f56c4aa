#include "client/copy/copy.h"

#include <string.h>

/* The last component of `path`, or "." where that names no file of its own: "/", "..". */
static char *source_name(const char *path)
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    const char *name = slash ? slash + 1 : path;
    size_t length = (size_t)(path + end - name);

    if (length == 0 || (length == 2 && strncmp(name, "..", 2) == 0))
        return strdup(".");
    return strndup(name, length);
}

static int send_request(struct wire_link *link, enum frame_type type, const char *path,
                        const char *name, const char *user, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, type);
    wire_add_text(&request, "path", path);
    wire_add_text(&request, "name", name);
    wire_add_text(&request, "user", user);
    int result = wire_send(link, &request, err);
    wire_buffer_free(&request);
    return result;
}

int copy_to_guest(struct wire_link *link, const struct copy_request *request,
                  struct copy_totals *totals, struct error *err)
{
    AUTO_FREE char *name = source_name(request->source);
    AUTO_FREE void *storage = malloc(WIRE_FRAME_BYTES);
    struct frame answer;

    if (!name || !storage)
        return error_host(err, "cannot copy %s: %m", request->source);
    if (send_request(link, FRAME_PUT, request->destination, name, request->user, err) < 0 ||
        tree_send(link, request->source, totals, err) < 0 ||
        wire_receive(link, storage, &answer, err) < 0)
        return -1;
    return answer.type == FRAME_OK ? 0 : wire_blame(link, WIRE_PEER, frame_error(&answer, err));
}

int copy_from_guest(struct wire_link *link, const struct copy_request *request,
                    struct copy_totals *totals, struct error *err)
{
    AUTO_FREE char *name = source_name(request->source);
    struct tree_target target = {
        .path = request->destination,
        .name = name,
        .max_bytes = request->max_bytes ? request->max_bytes : COPY_DEFAULT_MAX_BYTES,
        .max_entries = request->max_entries ? request->max_entries : COPY_DEFAULT_MAX_ENTRIES,
    };

    if (!name)
        return error_host(err, "cannot copy %s: %m", request->source);
    if (send_request(link, FRAME_GET, request->source, NULL, NULL, err) < 0)
        return -1;
    return tree_receive(link, &target, totals, err);
}
