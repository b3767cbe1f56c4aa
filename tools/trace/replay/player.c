#include "tools/trace/replay/player.h"

#include "tools/trace/device_settings.h"
#include "tools/trace/tape.h"

#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>

/* On each side of guest RAM, so that a stray access crashes here as it would in the monitor. */
#define GUARD_BYTES (2 * MIB)

struct player {
    struct tape tape;
    struct play *play;
    struct device_settings settings;
    struct virtio_host host;
    uint8_t *mapping;
    bool has_run;
    jmp_buf stop; /* Leaves the device code wherever it is. */
};

const bool tape_is_live = false;

static struct player *current_player(void)
{
    return CONTAINER_OF(tape, struct player, tape);
}

static _Noreturn void stop(enum play_outcome outcome)
{
    current_player()->play->outcome = outcome;
    longjmp(current_player()->stop, 1);
}

void tape_refuse(const char *reason)
{
    error_set(&current_player()->play->error, ERROR_CONFIG, "%s", reason);
    stop(PLAY_IMPOSSIBLE);
}

static void require(bool holds, const char *reason)
{
    if (!holds)
        tape_refuse(reason);
}

static _Noreturn void diverge(const struct record *instead)
{
    struct record *kept = &current_player()->play->instead;
    bool made_bytes = instead->bytes && record_kinds[instead->type].bytes == BYTES_OUTPUT;

    *kept = *instead;
    kept->bytes = made_bytes ? malloc(kept->length) : NULL;
    if (kept->bytes)
        memcpy(kept->bytes, instead->bytes, kept->length);
    stop(PLAY_DIVERGED);
}

/* A trace may end at any point of a device's work. */
static const struct record *next_record(void)
{
    struct play *play = current_player()->play;

    if (!cursor_next(&play->last))
        stop(PLAY_SAME);
    play->counts[play->last.record.type]++;
    return &play->last.record;
}

void tape_exchange(struct record *record)
{
    const struct record *recorded = next_record();
    const struct record_kind *kind = &record_kinds[record->type];

    if (recorded->type != record->type || recorded->length != record->length ||
        memcmp(recorded->values, record->values, kind->outputs * sizeof(*record->values)) != 0 ||
        (record->bytes && kind->bytes == BYTES_OUTPUT &&
         memcmp(recorded->bytes, record->bytes, record->length) != 0))
        diverge(record);
    memcpy(record->values, recorded->values, sizeof(record->values));
    if (record->bytes && kind->bytes == BYTES_INPUT)
        memcpy(record->bytes, recorded->bytes, record->length);
}

static struct state state_of(const struct record *record)
{
    return (struct state){record->bytes, record->length, .loading = true};
}

static void require_whole(struct state *state)
{
    state_check(state, state->position == state->size_bytes, "it goes on after its last field");
    require(!state->failure, state->failure);
}

static void map_memory(struct player *player)
{
    struct guest_memory *memory = &player->settings.memory;
    uint8_t *mapping = mmap(NULL, memory->size_bytes + 2 * GUARD_BYTES, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    player->mapping = mapping == MAP_FAILED ? NULL : mapping;
    if (!player->mapping ||
        mprotect(mapping + GUARD_BYTES, memory->size_bytes, PROT_READ | PROT_WRITE) < 0) {
        error_host(&player->play->error,
                   "cannot reserve the guest's memory: %m; check `ulimit -v`");
        stop(PLAY_FAILED);
    }
    memory->host = mapping + GUARD_BYTES;
    /* Or a trace could make each of its bytes cost a huge page. */
    madvise(memory->host, memory->size_bytes, MADV_NOHUGEPAGE);
    player->host = (struct virtio_host){memory, -1};
}

static void create_device(struct player *player, const struct record *record)
{
    struct device_settings *settings = &player->settings;
    struct error *err = &player->play->error;
    struct state state = state_of(record);

    settings->kind = record->values[0];
    device_settings_state(settings, &state);
    require_whole(&state);
    map_memory(player);

    error_config(err, "the device could not have been set up");
    if (settings->kind == TRACE_BLOCK)
        block_create(&settings->block, settings->swappable, &player->host, err);
    else if (settings->kind == TRACE_NET)
        net_create(&settings->net, &player->host, err);
    else if (settings->kind == TRACE_VSOCK)
        vsock_create(&settings->vsock, &player->host, err);
    else
        console_create(&settings->console, &settings->stdio, &player->host, err);
    if (!tape->device)
        stop(err->kind == ERROR_HOST ? PLAY_FAILED : PLAY_IMPOSSIBLE);
}

static void load(struct player *player, const struct record *record)
{
    struct state state = state_of(record);

    require(!player->has_run, "only a new device can be loaded");
    virtio_device_state(tape->device, &state);
    require(!state.failure, state.failure);
}

static void access_register(const struct record *recorded)
{
    struct record record = *recorded;
    uint64_t offset = record.values[1], length = record.values[2];

    require(length <= sizeof(record.values[3]), "no access is that wide");
    if (record.type == RECORD_WRITE) {
        virtio_mmio_write(tape->device, offset, &record.values[3], length);
        return;
    }
    record.values[3] = 0;
    virtio_mmio_read(tape->device, offset, &record.values[3], length);
    if (record.values[3] != recorded->values[3])
        diverge(&record);
}

static void take_turn(struct play *play)
{
    const char *reason = tape_turn();
    unsigned i = 0;

    if (!reason)
        return;
    while (i < play->fault_count && strcmp(play->faults[i].reason, reason) != 0)
        i++;
    if (i == PLAY_FAULTS_MAX)
        return;
    if (i == play->fault_count)
        play->faults[play->fault_count++] = (struct play_fault){reason, play->last.index};
    play->faults[i].count++;
}

static void set_limits(enum trace_device_kind kind, const struct record *record)
{
    struct rate_limit_config first, second;
    struct state state = state_of(record);

    require(kind == TRACE_BLOCK || kind == TRACE_NET, "the device has no rate limit");
    rate_limit_state(&first, &state);
    if (kind == TRACE_NET)
        rate_limit_state(&second, &state);
    require_whole(&state);
    if (kind == TRACE_NET)
        net_set_limits(tape->device, &first, &second);
    else
        block_set_limit(tape->device, &first);
}

/* Does what the record says that a thread began. */
static void dispatch(struct player *player, const struct record *record)
{
    enum trace_device_kind kind = player->settings.kind;

    switch (record->type) {
    case RECORD_LOAD:
        load(player, record);
        break;
    case RECORD_READ:
    case RECORD_WRITE:
        access_register(record);
        break;
    case RECORD_TURN:
        take_turn(player->play);
        break;
    case RECORD_REQUEST:
        require((uint64_t)record->values[0] <= VIRTIO_RUNNING, "there is no such state");
        virtio_device_request(tape->device, record->values[0]);
        break;
    case RECORD_RESIZE:
        require(kind == TRACE_CONSOLE, "only a console has a size");
        console_resize(tape->device, record->values[0], record->values[1]);
        break;
    case RECORD_LIMIT:
        set_limits(kind, record);
        break;
    case RECORD_SWAP:
        require(kind == TRACE_BLOCK, "only a disk can be swapped");
        tape_forget_files();
        block_swap(tape->device, &(struct block_config){.read_only = record->values[0]},
                   &player->play->error);
        break;
    default:
        diverge(&(struct record){RECORD_END});
    }
    player->has_run = true;
}

/* A vCPU waits in the middle of a write, while the other threads go on. */
WRAP(void, futex_wait, _Atomic uint32_t *word, uint32_t seen)
{
    (void)word, (void)seen;
    tape_exchange(&(struct record){RECORD_WAIT});
    for (const struct record *record; (record = next_record())->type != RECORD_RESUME;) {
        require(record->type != RECORD_READ && record->type != RECORD_WRITE,
                "another access is not yet over");
        dispatch(current_player(), record);
    }
}

/* By a constructor that gives up, or once the tape is off. */
WRAP(void, virtio_device_destroy, struct virtio_device *device)
{
    struct tape *own = tape;

    tape = NULL;
    __real_virtio_device_destroy(device);
    tape = own;
    if (tape)
        tape->device = NULL;
}

/* What was in flight when the trace ended never finishes. */
WRAP(void, block_drain, struct virtio_device *device)
{
    if (tape)
        __real_block_drain(device);
}

void play_device(struct play *play, const struct trace *trace, int device)
{
    struct player *player = calloc(1, sizeof(*player));

    *play = (struct play){PLAY_FAILED, .last = trace_cursor(trace, device)};
    if (!player) {
        error_host(&play->error, "out of memory");
        return;
    }
    player->play = play;
    tape = &player->tape;
    if (setjmp(player->stop) == 0) {
        create_device(player, next_record());
        for (;;)
            dispatch(player, next_record());
    }

    tape = NULL;
    if (player->tape.device)
        virtio_device_destroy(player->tape.device);
    if (player->mapping)
        munmap(player->mapping, player->settings.memory.size_bytes + 2 * GUARD_BYTES);
    free(player);
}

void play_free(struct play *play)
{
    free(play->instead.bytes);
}
