/* Stops many guests side by side. */
#include "host/lib/guest.h"

/* Each takes a descriptor while it is waited for, and a process often may have only 1,024. */
#define STOPS_AT_ONCE 256

static thimble_guest *begin_stop(const char *name, struct thimble_error *error)
{
    thimble_guest *guest = thimble_open(name, error);
    struct error err;

    if (!guest || guest_request_stop(guest, false, &err) == 0)
        return guest;
    error_export(&err, error);
    thimble_close(guest);
    return NULL;
}

static void finish_stop(thimble_guest *guest, struct thimble_error *error)
{
    struct error err;

    if (guest && guest_await_stop(guest, &err) < 0)
        error_export(&err, error);
    thimble_close(guest);
}

int thimble_stop_each(const char *const *names, size_t count, struct thimble_error *errors)
{
    thimble_guest *stopping[STOPS_AT_ONCE] = {0};
    size_t begun = 0;
    int result = 0;

    for (size_t ended = 0; ended < count; ended++) {
        for (; begun < count && begun - ended < STOPS_AT_ONCE; begun++) {
            errors[begun] = (struct thimble_error){0};
            stopping[begun % STOPS_AT_ONCE] = begin_stop(names[begun], &errors[begun]);
        }
        finish_stop(stopping[ended % STOPS_AT_ONCE], &errors[ended]);
        result = errors[ended].code ? -1 : result;
    }
    return result;
}
