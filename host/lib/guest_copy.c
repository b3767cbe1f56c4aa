#include "host/lib/guest_copy.h"

#include "host/common/deadline.h"
#include "host/common/greeting.h"
#include "host/lib/cancel.h"
#include "host/lib/notes.h"

/* How long a guest may send and take nothing before a copy is given up. */
#define COPY_IDLE_MS 120000

int attachment_read_greeting(const struct attachment *attachment, struct wire_link *link,
                             struct error *err)
{
    uint64_t deadline_ns = min_u64(deadline_after(COPY_IDLE_MS), attachment->deadline_ns);

    for (struct greeting greeting = {.due = true}; greeting.due;) {
        if (!readable_by(link->fd, deadline_ns))
            return wire_blame(link, WIRE_TIMED_OUT, error_guest(err, "the guest does not answer"));
        if (greeting_receive(&greeting, link->fd, err) < 0)
            return wire_blame(link, errno == ECONNRESET ? WIRE_BROKEN : WIRE_LOCAL, -1);
    }
    return 0;
}

int attachment_explain(const thimble_guest *guest, const struct attachment *attachment,
                       enum wire_failure failure, struct error *err)
{
    bool may_be_ending = failure == WIRE_BROKEN || deadline_passed(attachment->deadline_ns);

    if (failure == WIRE_CANCELLED)
        return cancel_error(err);
    if (failure == WIRE_LOCAL)
        return -1;
    error_blame_guest(err);
    return guest_explain(guest, may_be_ending ? deadline_after(EXPLANATION_TIMEOUT_MS) : 0, err);
}

static int copy_attached(const thimble_guest *guest, const struct attachment *attachment,
                         copy_function *copy, bool is_inward, struct copy_request request,
                         struct error *err)
{
    const char *workdir = frame_text(&attachment->defaults, "workdir");
    const char **guest_side = is_inward ? &request.destination : &request.source;
    const char *given = **guest_side ? *guest_side : ".";
    struct wire_link link = {attachment->fd, attachment->deadline_ns, COPY_IDLE_MS,
                             .cancel_fd = cancel_fd()};
    struct copy_totals totals = {0};
    char path[PATH_MAX];

    *guest_side = path;
    request.user = frame_text(&attachment->defaults, "user");
    request.max_bytes = attachment->copy_limit_bytes;
    if (link.deadline_ns == NEVER_NS)
        link.deadline_ns = 0;
    if (path_absolute(given, workdir ? workdir : "/", path, err) < 0)
        return -1;
    note_copy(attachment, is_inward, is_inward ? request.source : request.destination, path);
    if ((attachment->greeting && attachment_read_greeting(attachment, &link, err) < 0) ||
        copy(&link, &request, &totals, err) < 0) {
        attachment_explain(guest, attachment, link.failure, err);
        note_failure(attachment, err);
        return -1;
    }
    note_copied(attachment, &totals);
    return (int)min_u64(totals.skipped, INT_MAX);
}

int copy_with_guest(thimble_guest *guest, copy_function *copy, bool is_inward,
                    struct copy_request request, struct thimble_error *error)
{
    struct attachment attachment;
    struct error err;

    int result = guest_attach(guest, NEVER_NS, &attachment, &err);
    if (result == 0)
        result = copy_attached(guest, &attachment, copy, is_inward, request, &err);
    attachment_close(&attachment);
    return result < 0 ? error_export(&err, error) : result;
}

int thimble_copy_in(thimble_guest *guest, const char *host_path, const char *guest_path,
                    struct thimble_error *error)
{
    return copy_with_guest(guest, copy_to_guest, true, (struct copy_request){host_path, guest_path},
                           error);
}

int thimble_copy_out(thimble_guest *guest, const char *guest_path, const char *host_path,
                     struct thimble_error *error)
{
    return copy_with_guest(guest, copy_from_guest, false,
                           (struct copy_request){guest_path, host_path}, error);
}
