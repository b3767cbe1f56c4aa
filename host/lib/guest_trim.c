/* Has a guest give its free memory back to the host. */
#include "host/lib/describe.h"

static json_t *trim(const thimble_guest *guest, struct error *err)
{
    struct wire_buffer request = {0};
    struct control_message answer;

    control_begin(&request, CONTROL_TRIM);
    AUTO_CLOSE int fd = guest_call(guest, &request, NEVER_NS, &answer, err);
    if (fd < 0)
        return NULL;

    json_t *result =
        json_pack("{ss sI sI}", "name", guest->name, "freed_bytes",
                  (json_int_t)frame_number(&answer.frame, "freed_bytes", 0), "resident_bytes",
                  (json_int_t)frame_number(&answer.frame, "resident_bytes", 0));
    if (!result)
        error_memory(err);
    return result;
}

char *thimble_trim(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;

    return export_json(trim(guest, &err), &err, error);
}
