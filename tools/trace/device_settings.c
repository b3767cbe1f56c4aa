#include "tools/trace/device_settings.h"

#include "tools/trace/tape.h"

#include <string.h>

#define MEMORY_MAX_BYTES BIT(40)
#define PAGE_BYTES       4096

/* A number up to `most`, whatever its type. */
#define STATE_SMALL(state, field, most) ((field) = small_state(state, field, most))

static uint32_t small_state(struct state *state, uint32_t value, uint32_t most)
{
    state_u32(state, &value);
    return state_check(state, value <= most, "a setting is out of range") ? value : 0;
}

static void memory_state(struct guest_memory *memory, struct state *state)
{
    memory->size_bytes = 0;
    STATE_SMALL(state, memory->region_count, GUEST_REGIONS_MAX);
    for (unsigned i = 0; i < memory->region_count; i++) {
        struct guest_region *region = &memory->regions[i];

        state_u64(state, &region->base.value);
        state_u64(state, &region->size_bytes);
        state_check(state,
                    (region->base.value | region->size_bytes) % PAGE_BYTES == 0 &&
                        range_fits(memory->size_bytes, region->size_bytes, MEMORY_MAX_BYTES) &&
                        range_fits(region->base.value, region->size_bytes, INT64_MAX),
                    "no guest has such memory");
        region->host_offset = memory->size_bytes;
        memory->size_bytes += region->size_bytes;
    }
}

static void bucket_state(struct bucket_config *bucket, struct state *state)
{
    state_u64(state, &bucket->size);
    state_u64(state, &bucket->refill_ms);
    state_u64(state, &bucket->one_time_burst);
}

void rate_limit_state(struct rate_limit_config *limit, struct state *state)
{
    bucket_state(&limit->bytes, state);
    bucket_state(&limit->operations, state);
}

static void block_state(struct device_settings *settings, struct state *state)
{
    state_bytes(state, settings->block.serial, BLOCK_SERIAL_BYTES);
    state_bool(state, &settings->block.read_only);
    state_bool(state, &settings->block.direct);
    state_bool(state, &settings->block.ignore_flush);
    state_bool(state, &settings->swappable);
    rate_limit_state(&settings->block.limit, state);
}

static void rules_state(struct egress_rule *rules, unsigned *count, unsigned most,
                        struct state *state)
{
    STATE_SMALL(state, *count, most);
    for (struct egress_rule *rule = rules; rule < rules + *count; rule++) {
        state_bool(state, &rule->any_public);
        state_bytes(state, rule->address, sizeof(rule->address));
        STATE_SMALL(state, rule->prefix_bits, 8 * sizeof(rule->address));
        state_u16(state, &rule->port_first);
        state_u16(state, &rule->port_last);
    }
}

static void net_state(struct device_settings *settings, struct state *state)
{
    struct net_config *net = &settings->net;

    STATE_SMALL(state, net->backend, NET_PASST);
    state_bytes(state, net->mac, sizeof(net->mac));
    rate_limit_state(&net->rx_limit, state);
    rate_limit_state(&net->tx_limit, state);
    state_bool(state, &net->egress.enabled);
    rules_state(net->egress.allowed, &net->egress.allowed_count, EGRESS_RULES_MAX, state);
    rules_state(net->egress.sources, &net->egress.source_count, EGRESS_SOURCES_MAX, state);
    net->name[0] = '/';
}

/* The path's length decides which ports the guest can reach. */
static void vsock_state(struct device_settings *settings, struct state *state)
{
    char *path = settings->vsock.path;

    state_u32(state, &settings->vsock.cid);
    memset(path, '/', small_state(state, strlen(path), sizeof(settings->vsock.path) - 1));
}

static void console_state(struct device_settings *settings, struct state *state)
{
    bool has_input = settings->stdio.input_fd >= 0;

    STATE_SMALL(state, settings->console.backend, CONSOLE_SOCKET);
    state_bool(state, &has_input);
    state_bool(state, &settings->stdio.escape);
    settings->stdio.output_fd = TAPE_FIRST_FALSE_FD + TAPE_FDS_MAX;
    settings->stdio.input_fd = has_input ? settings->stdio.output_fd + 1 : -1;
}

void device_settings_state(struct device_settings *settings, struct state *state)
{
    static void (*const kinds[TRACE_DEVICE_KINDS])(struct device_settings *, struct state *) = {
        [TRACE_BLOCK] = block_state,
        [TRACE_NET] = net_state,
        [TRACE_VSOCK] = vsock_state,
        [TRACE_CONSOLE] = console_state,
    };

    memory_state(&settings->memory, state);
    kinds[settings->kind](settings, state);
}
