#include "host/common/settings.h"

#include "base/nearest.h"
#include "base/units.h"
#include "host/common/env_file.h"
#include "host/common/image_reference.h"
#include "host/common/labels.h"
#include "host/common/published_port.h"
#include "host/common/site_rules.h"
#include "host/common/volume.h"

#include <string.h>

enum option_kind {
    TEXT,
    LIST,
    CPUS,
    SIZE,
    TIME,
    SWITCH,
};

/* What an option cannot do without. */
enum need {
    NOTHING,
    BOOT,    /* A snapshot has settled it. */
    WAY_OUT, /* Nothing, but a fork with --net none goes without it. */
    LINK,
    TAP,
};

struct option {
    struct thimble_option public;
    enum option_kind kind;
    size_t offset;
    int (*check)(struct value *value, struct error *err);
    enum need need;
    size_t most;        /* Of a list. */
    const char *passes; /* A fork inherits the values that begin with this. */
    bool always_passes; /* Also beside values of its own. */
};

#define AT(field) offsetof(struct settings, field)

/* clang-format off */
static const struct option options[] = {
    {{"name", "NAME", "the guest's name (default: a random one)"},
     TEXT, AT(name), value_name},
    {{"image", "REF", "an image by name, such as python:3.12; it is pulled if need be"},
     TEXT, AT(image), value_image, BOOT},
    {{"pull", "missing|always|never", "when to ask the registry for --image (default: missing)"},
     TEXT, AT(pull), value_pull},
    {{"rootfs", "PATH", "a directory, tar file, OCI or Docker image, or disk image (default: BusyBox)"},
     TEXT, AT(rootfs), value_path, BOOT},
    {{"from", "DIR", "clone this snapshot instead of booting"},
     TEXT, AT(from), value_path},
    {{"cold", NULL, "boot the kernel, instead of cloning a cached template of it"},
     SWITCH, AT(cold)},
    {{"cpus", "N", "virtual CPUs (default: 1)"},
     CPUS, AT(cpus)},
    {{"cpu", "host|x86-64-v2|x86-64-v3", "the CPU's features; a level lets snapshots move (default: host)"},
     TEXT, AT(cpu), value_cpu, .passes = ""},
    {{"memory", "SIZE", "memory (default: 128M, or 1G with --image)"},
     SIZE, AT(memory_bytes)},
    {{"scratch", "SIZE", "keep the guest's writes on a disk of this size, not in its memory"},
     SIZE, AT(scratch_bytes)},
    {{"workspace", "FILE", "keep that disk in FILE, which is made if it is missing"},
     TEXT, AT(workspace), value_path, BOOT},
    {{"disk", "FILE[,ro][,direct][,raw]", "add a disk; the first is /dev/vdb"},
     LIST, AT(disks), value_disk, NOTHING, SETTINGS_DISKS_MAX},
    {{"volume", "HOST:GUEST[:MODE]", "share a folder or a file: rw (the default), ro or overlay"},
     LIST, AT(volumes), value_volume, NOTHING, SHARES_MAX, .passes = ""},
    {{"hide", "GLOB", "keep these paths of the shares from the guest, such as .env"},
     LIST, AT(hide), value_glob, NOTHING, SETTINGS_PATTERNS_MAX, .passes = "", .always_passes = true},
    {{"protect", "GLOB", "keep the guest from changing these, such as .git/hooks"},
     LIST, AT(protect), value_glob, NOTHING, SETTINGS_PATTERNS_MAX, .passes = "", .always_passes = true},
    {{"timeout", "TIME", "end the guest after this long, awake or asleep"},
     TIME, AT(timeout_ms), .passes = ""},
    {{"idle-sleep", "TIME", "sleep after this long with no command, copy or connection"},
     TIME, AT(idle_sleep_ms), .passes = ""},
    {{"copy-limit", "SIZE", "the most that one copy may take out of the guest (default: 16G)"},
     SIZE, AT(copy_limit_bytes), .passes = ""},
    {{"env", "NAME[=VALUE]", "set a variable, or pass the host's"},
     LIST, AT(env), value_variable, NOTHING, SETTINGS_ENV_MAX},
    {{"env-file", "FILE", "set the variables in FILE, one NAME=VALUE a line; --env overrides them"},
     LIST, AT(env_files), value_path, NOTHING, SETTINGS_ENV_FILES_MAX},
    {{"workdir", "DIR", "the working directory of commands"},
     TEXT, AT(workdir), value_guest_path},
    {{"user", "USER[:GROUP]", "who runs commands and owns what is copied in"},
     TEXT, AT(user), value_not_empty},
    {{"hostname", "NAME", "the host name (default: the guest's name)"},
     TEXT, AT(hostname), value_name},
    {{"label", "KEY=VALUE", "a label, by which `ls` and `stop` select guests"},
     LIST, AT(labels), value_label, NOTHING, LABELS_MAX},
    {{"net", "none|user|tap=NAME", "a link, which passes only what is allowed (default: none)"},
     TEXT, AT(net), value_net, .passes = ""},
    {{"allow", "RULE", "let the guest reach NAME, *.NAME, ADDRESS[/BITS] or public, each with [:PORTS]"},
     LIST, AT(allow), value_allow, WAY_OUT, SETTINGS_RULES_MAX, .passes = ""},
    {{"deny", "RULE", "keep the guest from that, whatever is allowed"},
     LIST, AT(deny), value_deny, WAY_OUT, SETTINGS_RULES_MAX, .passes = "", .always_passes = true},
    {{"secret", "VARIABLE@NAME", "let the guest use that variable of the host's towards NAME, unseen"},
     LIST, AT(secrets), value_secret, WAY_OUT, SECRETS_MAX, .passes = ""},
    {{"dns", "ADDRESS", "a name server, which the guest may reach on port 53"},
     LIST, AT(dns), value_address, LINK, SETTINGS_RULES_MAX, .passes = ""},
    {{"address", "ADDRESS/BITS", "the guest's address on a tap"},
     LIST, AT(addresses), value_address_with_prefix, TAP, SETTINGS_ADDRESSES_MAX},
    {{"gateway", "ADDRESS", "the guest's default route on a tap"},
     LIST, AT(gateways), value_address, TAP, SETTINGS_ADDRESSES_MAX, .passes = ""},
    {{"forward", "LISTEN=TARGET", "join sockets: host:8080=guest:80, guest:3128=host:./proxy.sock"},
     LIST, AT(forwards), value_forward, NOTHING, SETTINGS_FORWARDS_MAX, .passes = "guest:"},
    {{"publish", "[[IP:]PORT:]PORT", "lead a host port (default: a free one on 127.0.0.1) to a guest port"},
     LIST, AT(published), value_publish, NOTHING, SETTINGS_FORWARDS_MAX},
    {{"kernel", "FILE", "another guest kernel"},
     TEXT, AT(kernel), value_path, BOOT},
    {{"initrd", "FILE", "the initramfs of a distribution's --kernel, for its drivers"},
     TEXT, AT(initrd), value_path, BOOT},
    {{"cmdline", "TEXT", "further arguments for the kernel"},
     TEXT, AT(cmdline), value_any_text, BOOT},
    {{"init", "PROGRAM", "hand PID 1 to this program of the image"},
     TEXT, AT(init), value_guest_path, BOOT},
    {{"cloud-init", "FILE", "boot a cloud image's own init, and give cloud-init this user data"},
     TEXT, AT(cloud_init), value_path, BOOT},
    {{"track-dirty-pages", NULL, "allow diff snapshots"},
     SWITCH, AT(track_dirty_pages), .passes = ""},
    {{"events", "FILE", "append the guest's events to FILE as JSON lines"},
     TEXT, AT(events), value_path},
    {{"console", "FILE", "append the guest's console to FILE, up to 8M"},
     TEXT, AT(console), value_path},
    {{"trace", "FILE", "record the guest's devices in FILE, for `thimble replay`"},
     TEXT, AT(trace), value_path},
    {{"trace-limit", "SIZE", "stop recording the trace at this size (default: 256M)"},
     SIZE, AT(trace_limit_bytes)},
    {{"cgroup", "DIR", "run the monitor in this cgroup"},
     TEXT, AT(cgroup), value_path, .passes = ""},
    {{"jail", "auto|strict", "with strict, refuse a host that lacks a layer of the jail"},
     TEXT, AT(jail), value_jail, .passes = ""},
};
/* clang-format on */

const struct thimble_option *thimble_config_option(size_t index)
{
    return index < ARRAY_SIZE(options) ? &options[index].public : NULL;
}

static const struct option *private_part(const struct thimble_option *option)
{
    return CONTAINER_OF(option, const struct option, public);
}

const struct thimble_option *settings_find(const char *name, struct error *err)
{
    struct nearest nearest = {.typed = name};

    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        if (strcmp(name, options[i].public.name) == 0)
            return &options[i].public;
    }
    for (size_t i = 0; i < ARRAY_SIZE(options); i++)
        nearest_offer(&nearest, options[i].public.name);
    if (nearest_is_near(&nearest))
        error_set(err, ERROR_CONFIG, "there is no option \"%.100s\"; the nearest is \"%s\"", name,
                  nearest.name);
    else
        error_set(err, ERROR_CONFIG,
                  "there is no option \"%.100s\"; `thimble run --help` lists them", name);
    return NULL;
}

bool settings_is_list(const struct thimble_option *option)
{
    return private_part(option)->kind == LIST;
}

bool settings_is_private(const struct thimble_option *option)
{
    return private_part(option)->check == value_variable ||
           private_part(option)->check == value_secret;
}

void settings_add_list(struct wire_buffer *buffer, const char *name, const struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        wire_add_text(buffer, name, list->items[i]);
}

bool settings_is_text(const struct thimble_option *option)
{
    return private_part(option)->kind == TEXT || settings_is_list(option);
}

static int append(struct text_list *list, size_t most, const char *text, struct error *err)
{
    if (list->count == most)
        return error_config(err, "there are more entries than the limit of %zu; give fewer", most);

    const char **items = reallocarray(list->items, list->count + 1, sizeof(*items));
    if (!items)
        return error_memory(err);
    items[list->count++] = text;
    list->items = items;
    return 0;
}

static int store(const struct option *option, const char *text, struct settings *settings,
                 struct error *err)
{
    void *field = (char *)settings + option->offset;

    switch (option->kind) {
    case TEXT:
        *(const char **)field = text;
        return 0;
    case LIST:
        return append(field, option->most, text, err);
    case CPUS:
        return parse_number(text, 1, SETTINGS_CPUS_MAX, field, err);
    case SIZE:
        if (parse_size(text, field, err) < 0)
            return -1;
        return *(uint64_t *)field ? 0 : error_config(err, "the size is zero; give a larger one");
    case TIME:
        return parse_duration(text, field, err);
    default:
        return parse_switch(text, field, err);
    }
}

int settings_add(struct wire_buffer *buffer, const struct thimble_option *option, const char *text,
                 const char *base, struct error *err)
{
    const struct option *entry = private_part(option);
    struct settings trial = {0};
    struct value value;

    value.text = text;
    value.base = base;
    if ((entry->check && entry->check(&value, err) < 0) ||
        (entry->kind != LIST && store(entry, value.text, &trial, err) < 0))
        return error_prefix(err, "%s", option->name);
    /* Read now, since the keeper has neither the caller's pipes nor its variables. */
    if (entry->offset == AT(env_files) && env_file_read(value.text, buffer, err) < 0)
        return error_prefix(err, "%s", option->name);

    if (buffer->length + strlen(option->name) + strlen(value.text) > FRAME_REQUEST_MAX_BYTES)
        return error_config(err, "%s: the options together are over the limit of %u bytes",
                            option->name, FRAME_REQUEST_MAX_BYTES);
    wire_add_text(buffer, option->name, value.text);
    return buffer->failed ? error_memory(err) : 0;
}

static const char *last_value(const struct frame *frame, const char *name)
{
    const char *last = NULL;

    for (const char *text = NULL; (text = frame_next(frame, name, text));)
        last = text;
    return last;
}

void settings_inherit(struct wire_buffer *buffer, const struct frame *parent,
                      const struct frame *given)
{
    const char *net = last_value(given, "net");
    bool is_offline = net && strcmp(net, "none") == 0;
    bool has_way_out = frame_text(given, "allow") || frame_text(given, "secret");

    for (const struct option *option = options; option < options + ARRAY_SIZE(options); option++) {
        const char *name = option->public.name;

        if (!option->passes || (frame_text(given, name) && !option->always_passes) ||
            (is_offline && option->need != NOTHING && !(option->always_passes && has_way_out)))
            continue;
        for (const char *text = NULL; (text = frame_next(parent, name, text));)
            wire_add_text(buffer, name, skip_prefix(text, option->passes) ? text : NULL);
    }
}

static int check_need(const struct option *option, const struct settings *settings,
                      struct error *err)
{
    const char *name = option->public.name;
    const char *net = settings->net ? settings->net : "none";

    if (option->need == BOOT && settings->from)
        return error_config(err, "a clone takes its %s from the snapshot; leave out --%s or --from",
                            name, name);
    if (option->need == LINK && strcmp(net, "none") == 0)
        return error_config(err, "--%s needs a link; add --net user", name);
    if (option->need == TAP && !skip_prefix(net, "tap="))
        return error_config(err, "--%s is for a tap; add --net tap=NAME or leave it out", name);
    return 0;
}

int settings_read(const struct frame *frame, struct settings *settings, struct error *err)
{
    bool given[ARRAY_SIZE(options)] = {0};

    *settings = (struct settings){.pod = frame_text(frame, SETTINGS_POD_KEY)};
    /* First, since the last value of a variable counts. */
    for (const char *text = NULL; (text = frame_next(frame, ENV_FILE_KEY, text));) {
        if (append(&settings->env, SETTINGS_ENV_MAX, text, err) < 0)
            return error_prefix(err, "env-file");
    }
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        const char *name = options[i].public.name;

        for (const char *text = NULL; (text = frame_next(frame, name, text));) {
            if (store(&options[i], text, settings, err) < 0)
                return error_prefix(err, "%s", name);
            given[i] = true;
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        if (given[i] && check_need(&options[i], settings, err) < 0)
            return -1;
    }
    if (settings->image && settings->rootfs)
        return error_config(err, "--image and --rootfs both name the root; leave one out");
    if (settings->initrd && !settings->kernel)
        return error_config(err, "--initrd holds the drivers of one kernel; add that as --kernel");
    if (settings->cloud_init && !settings->rootfs && !settings->image)
        return error_config(err, "--cloud-init needs a root with cloud-init; add --rootfs DISK");
    if (settings->cloud_init && settings->disks.count == SETTINGS_DISKS_MAX)
        return error_config(err, "--cloud-init takes one of the %d places for a --disk; give fewer",
                            SETTINGS_DISKS_MAX);
    if (settings->cloud_init && !settings->init)
        settings->init = "/sbin/init";
    if (settings->pull && !settings->image)
        return error_config(err, "--pull is for an image by name; add --image or leave it out");
    return site_check_settings(settings, err);
}

void settings_free(struct settings *settings)
{
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        if (options[i].kind == LIST)
            free(((struct text_list *)((char *)settings + options[i].offset))->items);
    }
    *settings = (struct settings){0};
}
