#include "tests/unit/api/fake_monitor.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static int PRINTF_LIKE(3)
    record(struct fake_monitor *fake, struct error *err, const char *format, ...)
{
    size_t used = strlen(fake->asked);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(fake->asked + used, sizeof(fake->asked) - used, format, arguments);
    va_end(arguments);
    return fake->failing && err ? error_host(err, "the host said no") : 0;
}

static enum guest_state state(void *context)
{
    return ((struct fake_monitor *)context)->state;
}

static int start(void *context, struct error *err)
{
    struct fake_monitor *fake = context;
    const struct restore_config *restore = &fake->config->restore;

    if (config_finish(fake->config, err) < 0 ||
        record(fake, err, "start %s %s;", restore->state_path, restore->memory_path) < 0)
        return -1;
    fake->state = restore->state_path[0] && !restore->resume ? GUEST_PAUSED : GUEST_RUNNING;
    return 0;
}

static int set_paused(void *context, bool paused, struct error *err)
{
    ((struct fake_monitor *)context)->state = paused ? GUEST_PAUSED : GUEST_RUNNING;
    return record(context, err, "%s;", paused ? "pause" : "resume");
}

static void press_power_button(void *context)
{
    record(context, NULL, "button;");
}

static void flush_metrics(void *context)
{
    record(context, NULL, "flush;");
}

static int swap_drive(void *context, unsigned index, const struct block_config *to,
                      struct error *err)
{
    return record(context, err, "swap %u %s;", index, to->path);
}

static void apply_limits(void *context)
{
    record(context, NULL, "limits;");
}

static int create_snapshot(void *context, const struct snapshot_request *request, struct error *err)
{
    const char *type = request->diff ? "diff" : "full";

    if (request->directory)
        return record(context, err, "%s %s;", type, request->directory);
    return record(context, err, "%s %s %s;", type, request->state_path, request->memory_path);
}

static int use_memory(void *context, const struct memory_request *request, struct error *err)
{
    return record(context, err, "memory %d %s %u %d %u;", request->action, request->path,
                  request->count / 2, request->hold_disks, request->slow_percent);
}

void fake_monitor_init(struct fake_monitor *fake, struct config *config)
{
    *fake = (struct fake_monitor){
        .calls = {fake, state, start, set_paused, press_power_button, flush_metrics, swap_drive,
                  apply_limits, create_snapshot, use_memory},
        .config = config,
    };
}
