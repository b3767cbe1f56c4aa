#include "host/keeper/guest_plan.h"

#include "host/common/keeper_protocol.h"
#include "host/common/site_rules.h"
#include "host/keeper/json.h"
#include "host/lib/guest_config.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#define DEFAULT_MEMORY_BYTES (128 * MIB)
#define IMAGE_MEMORY_BYTES   GIB

int plan_choose_name(struct guest_plan *plan, struct error *err)
{
    uint64_t number;

    if (plan->settings.name) {
        snprintf(plan->name, sizeof(plan->name), "%s", plan->settings.name);
        return 0;
    }
    if (getrandom(&number, sizeof(number), 0) != sizeof(number))
        return error_host(err, "cannot get random bytes: %m");
    snprintf(plan->name, sizeof(plan->name), "%012llx", (unsigned long long)(number >> 16));
    return 0;
}

int plan_machine(struct guest_plan *plan, struct error *err)
{
    const struct settings *settings = &plan->settings;
    bool is_large = settings->image || settings->cloud_init || settings->initrd;
    uint64_t default_bytes = is_large ? IMAGE_MEMORY_BYTES : DEFAULT_MEMORY_BYTES;
    uint64_t memory_bytes = settings->memory_bytes ? settings->memory_bytes : default_bytes;

    plan->cpus = settings->cpus ? settings->cpus : 1;
    plan->memory_bytes = align_up(memory_bytes, (uint64_t)getpagesize());
    return link_plan_make(&plan->link, settings, link_kind_of(settings), err);
}

static void add_placeholder(struct wire_buffer *defaults, const char *text)
{
    struct secret secret;
    struct error ignored;
    char variable[2 * sizeof(secret.placeholder)];

    secret_parse(text, &secret, &ignored);
    snprintf(variable, sizeof(variable), "%.*s=%s", (int)secret.variable_bytes, text,
             secret.placeholder);
    wire_add_text(defaults, "env", variable);
}

int plan_settle_defaults(struct guest_plan *plan, struct wire_buffer *inherited, struct error *err)
{
    const struct settings *settings = &plan->settings;
    struct wire_buffer defaults = {.failed = inherited->failed};

    /* Of a single value the first counts, and of a variable the last. */
    control_begin(&defaults, CONTROL_DEFAULTS);
    wire_add_text(&defaults, "user", settings->user);
    wire_add_text(&defaults, "workdir", settings->workdir);
    if (!inherited->failed)
        wire_add_bytes(&defaults, inherited->data + sizeof(struct frame_header),
                       inherited->length - sizeof(struct frame_header));
    for (size_t i = 0; i < settings->env.count; i++)
        wire_add_text(&defaults, "env", settings->env.items[i]);
    for (size_t i = 0; i < settings->secrets.count; i++)
        add_placeholder(&defaults, settings->secrets.items[i]);
    plan->defaults_fd = frame_to_file(&defaults, err);
    if (plan->defaults_fd >= 0) {
        struct frame frame = buffered_frame(&defaults);
        const char *user = frame_text(&frame, "user");

        plan->user = user ? strdup(user) : NULL;
    }
    wire_buffer_free(&defaults);
    wire_buffer_free(inherited);
    return plan->defaults_fd < 0 ? -1 : 0;
}

const char *plan_origin_name(const struct guest_plan *plan)
{
    static const char *const origins[] = {[ORIGIN_BOOT] = "boot",
                                          [ORIGIN_TEMPLATE] = "template",
                                          [ORIGIN_SNAPSHOT] = "snapshot",
                                          [ORIGIN_FORK] = "fork",
                                          [ORIGIN_MIGRATION] = "migration"};

    return origins[plan->origin];
}

json_t *plan_describe_policy(const struct guest_plan *plan)
{
    const struct settings *settings = &plan->settings;

    json_t *description = json_pack(
        "{ss ss ss* s{so* so* sI sI sI so* so sI sI ss so so so so so so so*}}", "name", plan->name,
        "origin", plan_origin_name(plan), "parent", plan->parent, "policy", "rootfs",
        json_text(settings->rootfs), "from", json_text(plan->parent ? NULL : settings->from),
        "cpus", (json_int_t)plan->cpus, "memory_bytes", (json_int_t)plan->memory_bytes,
        "scratch_bytes", (json_int_t)disks_scratch_bytes(&plan->disks), "workspace",
        json_text(settings->workspace), "disk", json_texts(&settings->disks, ""), "timeout_ms",
        (json_int_t)settings->timeout_ms, "idle_sleep_ms", (json_int_t)settings->idle_sleep_ms,
        "net", settings->net ? settings->net : "none", "allow", json_texts(&settings->allow, ""),
        "dns", json_texts(&plan->link.dns, ""), "forward", json_texts(&settings->forwards, ""),
        "publish", json_texts(&settings->published, ""), "label", json_texts(&settings->labels, ""),
        "env", json_texts(&settings->env, "="), "user", json_text(settings->user));
    json_t *policy = json_object_get(description, "policy");
    if (settings->image)
        json_object_set_new(policy, "image", json_text(settings->image));
    if (settings->cpu)
        json_object_set_new(policy, "cpu", json_text(settings->cpu));
    json_object_update_new(policy, json_pack("{so so so so so}", "volume",
                                             json_texts(&settings->volumes, ""), "hide",
                                             json_texts(&settings->hide, ""), "protect",
                                             json_texts(&settings->protect, ""), "deny",
                                             json_texts(&settings->deny, ""), "secret",
                                             json_texts(&settings->secrets, "=")));
    return description;
}

json_t *plan_describe_guest(const struct guest_plan *plan, const struct guest_facts *facts)
{
    uint64_t left_ns = facts->deadline_ns - min_u64(monotonic_ns(), facts->deadline_ns);

    if (!facts->started)
        return json_pack("{ss ss si}", "name", plan->name, "state", facts->state, "keeper_pid",
                         getpid());
    return json_pack(
        "{ss ss sb sI sI so? so so so? si so? ss*}", "name", plan->name, "state", facts->state,
        "detached", plan->detached, "cpus", (json_int_t)plan->cpus, "memory_bytes",
        (json_int_t)plan->memory_bytes, "source", json_text(plan->source), "addresses",
        json_texts(&plan->link.addresses, "/"), "started", json_time(facts->started),
        "time_left_ms",
        facts->deadline_ns == NEVER_NS ? NULL : json_integer((json_int_t)(left_ns / NS_PER_MS)),
        "keeper_pid", getpid(), "monitor_pid",
        facts->monitor_pid ? json_integer(facts->monitor_pid) : NULL, "parent", plan->parent);
}
