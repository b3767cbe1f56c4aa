#include "tools/surface/named_guest.h"

#include "host/include/thimble.h"
#include "tools/surface/surface_report.h"

#include <string.h>

pid_t named_guest_monitor(const char *name, struct error *err)
{
    struct thimble_error error;
    thimble_guest *guest = thimble_open(name, &error);
    AUTO_FREE char *text = guest ? thimble_inspect(guest, &error) : NULL;

    thimble_close(guest);
    if (!text)
        return error_config(err, "%s", error.message);

    AUTO_JSON *details = json_loads(text, 0, NULL);
    const char *state = text_at(details, "state");
    if (strcmp(state, "asleep") == 0)
        return error_config(err, "guest %s is asleep, and so has no monitor; wake it first", name);
    if (strcmp(state, "running") != 0 && strcmp(state, "paused") != 0)
        return error_config(err, "guest %s is starting, saving or stopping; try again", name);
    if (json_object_get(json_object_get(details, "options"), "trace"))
        return error_config(err,
                            "guest %s runs under thimble-vmm-trace, which the report does not "
                            "describe; start it without --trace",
                            name);
    return (pid_t)number_at(details, "monitor_pid");
}
