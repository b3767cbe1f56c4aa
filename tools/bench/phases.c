#include "tools/bench/phases.h"

#include "host/common/own_paths.h"
#include "tools/bench/result.h"

#include <string.h>

#define FIRST_INSTRUCTION "first instruction"

/* thimble-vmm's events name what has been reached. Any other keeps its name. */
static const struct {
    const char *event, *phase;
} phase_names[] = {
    {"launched", "process start"},
    {"configured", "configuration"},
    {"devices", "memory and devices"},
    {"loaded", "load"},
    {"kvm", "KVM set-up"},
    {"jailed", "jail"},
    {"running", FIRST_INSTRUCTION},
    {"probed", "kernel"},
};

json_t *events_load(const char *directory, const char *name)
{
    json_t *events = json_array();
    char path[PATH_MAX];
    struct error ignored;
    FILE *file;

    if (path_format(path, &ignored, "%s/%s", directory, name) < 0 || !(file = fopen(path, "re")))
        return events;
    for (json_t *event; (event = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));)
        json_array_append_new(events, event);
    fclose(file);
    return events;
}

json_t *events_find(const json_t *events, const char *kind)
{
    for (size_t i = 0; i < json_array_size(events); i++) {
        if (strcmp(result_text(json_array_get(events, i), "event"), kind) == 0)
            return json_array_get(events, i);
    }
    return NULL;
}

uint64_t event_time_ns(const json_t *event)
{
    return (uint64_t)json_integer_value(result_at(event, "monotonic_ns"));
}

/* Keeps them in order of time. */
void phases_add(struct phase_list *phases, const char *name, uint64_t time_ns)
{
    size_t place = phases->milestone_count;

    if (place == MILESTONES_MAX || time_ns < phases->start_ns || time_ns > phases->end_ns)
        return;
    for (; place > 0 && phases->milestones[place - 1].time_ns > time_ns; place--)
        phases->milestones[place] = phases->milestones[place - 1];
    snprintf(phases->milestones[place].name, sizeof(phases->milestones[0].name), "%s", name);
    phases->milestones[place].time_ns = time_ns;
    phases->milestone_count++;
}

static const char *phase_name(const char *event_name)
{
    for (size_t i = 0; i < ARRAY_SIZE(phase_names); i++) {
        if (strcmp(event_name, phase_names[i].event) == 0)
            return phase_names[i].phase;
    }
    return event_name;
}

void phases_add_events(struct phase_list *phases, const json_t *events)
{
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *name = result_text(event, "name");

        if (strcmp(result_text(event, "event"), "phase") != 0)
            continue;
        phases_add(phases, phase_name(name), event_time_ns(event));
        phases->has_events = true;
        phases->probed |= strcmp(name, "probed") == 0;
    }
}

json_t *phases_profile(const struct phase_list *phases, const json_t *events)
{
    uint64_t begin_ns = phases->start_ns;
    json_t *list = json_array();
    json_t *profile =
        json_pack("{so sO* sO* sO}", "total_ms", result_ms(phases->end_ns - phases->start_ns),
                  "jail", result_at(events_find(events, "start"), "jail"), "monitor_exits",
                  result_at(events_find(events, "exit"), "metrics.exits"), "phases", list);

    for (size_t i = 0; i < phases->milestone_count; i++) {
        const struct milestone *end = &phases->milestones[i];

        json_array_append_new(list, json_pack("{so so}", "name", result_string(end->name), "ms",
                                              result_ms(end->time_ns - begin_ns)));
        if (strcmp(end->name, FIRST_INSTRUCTION) == 0)
            json_object_set_new(profile, "first_instruction_ms",
                                result_ms(end->time_ns - phases->start_ns));
        begin_ns = end->time_ns;
    }
    json_decref(list);
    return profile;
}
