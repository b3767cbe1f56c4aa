/*
 * Stands in for thimble-vmm and the guest in it, so that the real keeper can be tested without KVM.
 * The guest is a counter: each command adds one and prints it, a save keeps it, and a shutdown
 * writes it to the start of the last writable disk. The command "hang" never ends, and a forward
 * echoes. "check" fails unless scripted_memory.h is right, and "bloat" leaves memory to be trimmed.
 *
 * A test steers it with files in SCRIPT, for each point that is passed to reach():
 *
 *     hold-POINT    wait there for as long as this exists, after making at-POINT
 *     fail-POINT    refuse
 *     fill-boot     use all of its memory
 *     die-POINT     end without a word
 *     jitter        dawdle at every point, for a random time
 *     work          before each request of the API, a running guest does as many steps as this says
 *     alone         a running guest locks this, and writes to it if another has
 *     old-trim      init knows no TRIM
 *     endless-trim  it never runs out of batches; with wild-trim, they lie outside its memory
 *     greedy-trim   each batch is all of its free memory
 */
#include "base/io.h"
#include "base/units.h"
#include "base/unix_socket.h"
#include "host/keeper/guest_files.h"
#include "protocol/wire.h"
#include "tests/unit/keeper/scripted_memory.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* In the state directory. */
#define SCRIPT        "../../script/"
#define CHANNELS_MAX  64
#define JITTER_MAX_US 500
#define HOLD_POLL_US  1000

enum {
    SLOT_OWNER,
    SLOT_API,
    SLOT_VSOCK,
    SLOT_CHANNELS
};
#define SLOTS (SLOT_CHANNELS + CHANNELS_MAX)

static struct pollfd slots[SLOTS];
static bool echoes[SLOTS], is_paused, is_template;
static uint64_t counter, trimmed_bytes[SLOTS];
static struct scripted_memory memory = {.disk_fd = -1};
static int alone_fd = -1;
static struct error failure;

static bool scripted(const char *order, const char *point)
{
    char path[64];

    snprintf(path, sizeof(path), SCRIPT "%s%s", order, point);
    return access(path, F_OK) == 0;
}

/* Returns whether to go on. */
static bool reach(const char *point)
{
    char path[64];

    if (scripted("jitter", ""))
        usleep((unsigned)(monotonic_ns() % JITTER_MAX_US));
    if (scripted("hold-", point)) {
        /* Opened first, since the guest's directory may be removed meanwhile. */
        AUTO_CLOSE int script_fd = open(SCRIPT, O_RDONLY | O_DIRECTORY);

        snprintf(path, sizeof(path), "at-%s", point);
        mknodat(script_fd, path, S_IFREG | 0600, 0);
        snprintf(path, sizeof(path), "hold-%s", point);
        while (faccessat(script_fd, path, F_OK, 0) == 0)
            usleep(HOLD_POLL_US);
    }
    if (scripted("die-", point))
        raise(SIGKILL);
    return !scripted("fail-", point);
}

static _Noreturn void end(const char *reason, int code, const char *detail)
{
    reach("exit");
    dprintf(MONITOR_FD_EVENTS,
            "{\"event\":\"exit\",\"reason\":\"%s\",\"exit_code\":%d,\"detail\":\"%s\"}\n", reason,
            code, detail);
    _exit(code);
}

static void add_channel(int fd)
{
    for (size_t i = SLOT_CHANNELS; i < SLOTS; i++) {
        if (slots[i].fd < 0) {
            slots[i].fd = fd;
            echoes[i] = false;
            trimmed_bytes[i] = 0;
            return;
        }
    }
    close(fd);
}

static void tell(int fd, enum frame_type type, const char *key, const char *value)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, type);
    if (key)
        wire_add_text(&frame, key, value);
    else if (value)
        wire_add_bytes(&frame, value, strlen(value));
    wire_send(&(struct wire_link){fd}, &frame, &failure);
    wire_buffer_free(&frame);
}

static void answer(int fd, const char *point)
{
    if (reach(point))
        tell(fd, FRAME_OK, NULL, NULL);
    else
        tell(fd, FRAME_ERROR, "message", "the script says no");
}

static void run_command(int fd, const struct frame *request)
{
    const char *program = frame_text(request, "arg");
    char text[32];

    answer(fd, "exec");
    if (strcmp(program, "hang") == 0)
        return;
    if (strcmp(program, "bloat") == 0)
        scripted_memory_bloat(&memory);
    snprintf(text, sizeof(text), "%ju", (uintmax_t)++counter);
    tell(fd, FRAME_STDOUT, NULL, text);
    tell(fd, FRAME_EXIT, "status",
         strcmp(program, "check") != 0 || scripted_memory_is_right(&memory) ? "0" : "1");
}

/* The upper half of its memory is free. */
static void trim(size_t slot, const struct frame *request)
{
    uint64_t half_bytes = memory.size_bytes / 2;
    struct wire_buffer frame = {0};

    if (scripted("old-", "trim") || !reach("trim")) {
        tell(slots[slot].fd, FRAME_ERROR, "message", "this init" UNKNOWN_REQUEST_TEXT "100");
        return;
    }
    wire_begin(&frame, FRAME_OK);
    wire_add_number(&frame, "free_bytes", memory.size_bytes);
    if (frame_text(request, "take") && trimmed_bytes[slot] < half_bytes) {
        wire_add_number(&frame, "range",
                        scripted("wild-", "trim") ? GIB << 20 : half_bytes + trimmed_bytes[slot]);
        wire_add_number(&frame, "range",
                        scripted("greedy-", "trim") ? half_bytes : TRIM_BATCH_BYTES);
        wire_add_text(&frame, "more", "1");
        trimmed_bytes[slot] += scripted("endless-", "trim") ? 0 : TRIM_BATCH_BYTES;
    }
    wire_send(&(struct wire_link){slots[slot].fd}, &frame, &failure);
    wire_buffer_free(&frame);
}

static void shut_down(int fd)
{
    if (!reach("shutdown")) {
        dprintf(MONITOR_FD_EVENTS, "{\"event\":\"disk_error\",\"index\":1,\"errno\":%d}\n", ENOSPC);
    } else if (memory.disk_fd >= 0) {
        pwrite_full(memory.disk_fd, &counter, sizeof(counter), 0);
    }
    tell(fd, FRAME_OK, NULL, NULL);
    end("poweroff", 0, "");
}

static void serve_channel(size_t slot)
{
    static char storage[WIRE_FRAME_BYTES];
    int fd = slots[slot].fd;
    struct frame request;

    if (echoes[slot]) {
        ssize_t length = read(fd, storage, sizeof(storage));

        if (length <= 0 || write_full(fd, storage, (size_t)length) < 0)
            close_fd(&slots[slot].fd);
    } else if (wire_receive(&(struct wire_link){fd}, storage, &request, &failure) < 0) {
        close_fd(&slots[slot].fd);
    } else if (request.type == FRAME_EXEC) {
        run_command(fd, &request);
    } else if (request.type == FRAME_TRIM) {
        trim(slot, &request);
    } else if (request.type == FRAME_SHUTDOWN) {
        shut_down(fd);
    } else if (request.type == FRAME_SETUP && is_template) {
        answer(fd, "adopt");
    } else if (request.type < FRAME_STDIN) {
        echoes[slot] = request.type == FRAME_CONNECT;
        answer(fd, request.type == FRAME_SYNC ? "sync" : "refresh");
    }
}

static void accept_channel(void)
{
    int fd = accept(slots[SLOT_VSOCK].fd, NULL, NULL);
    char line[sizeof("CONNECT 1024\n") - 1];

    if (read_full(fd, line, sizeof(line)) == sizeof(line) && dprintf(fd, "OK 1\n") > 0)
        add_channel(fd);
    else
        close_fd(&fd);
}

static bool save_state(const char *path)
{
    uint64_t state[] = {counter, memory.memory_steps, memory.disk_steps};
    AUTO_CLOSE int fd = is_paused ? creat(path, 0600) : -1;

    return write_full(fd, state, sizeof(state)) == 0;
}

static bool save(void)
{
    if (!is_paused || !reach("save"))
        return false;
    mkdir(MONITOR_SNAPSHOT, 0700);

    AUTO_CLOSE int memory_fd = creat(MONITOR_SNAPSHOT "/memory", 0600);
    return save_state(MONITOR_SNAPSHOT "/state") && scripted_memory_save(&memory, memory_fd);
}

static bool serve_memory(const char *request)
{
    const char *member = strstr(request, "\"path\"");
    char path[64] = "/dev/null";

    if (member)
        sscanf(member, "\"path\":\"%63[^\"]", path);
    if (strstr(request, "SaveState"))
        return save_state(path);
    if (strstr(request, "Mirror") && !reach("mirror"))
        return false;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT, 0600);
    return scripted_memory_serve(&memory, request, fd);
}

static void set_paused(bool pauses)
{
    is_paused = pauses;
    memory.holds_disks = false;
    memory.slow_percent = 0;
    if (alone_fd < 0)
        alone_fd = open(SCRIPT "alone", O_WRONLY | O_APPEND);
    if (alone_fd >= 0 && flock(alone_fd, pauses ? LOCK_UN : LOCK_EX | LOCK_NB) < 0)
        dprintf(alone_fd, "two guests ran at once\n");
}

static void work(void)
{
    AUTO_CLOSE int fd = is_paused ? -1 : open(SCRIPT "work", O_RDONLY);
    char steps[16] = "";

    if (fd >= 0 && read(fd, steps, sizeof(steps) - 1) > 0)
        scripted_memory_work(&memory, strtoull(steps, NULL, 10));
}

/* The keeper writes a request at once, and so small a one comes whole. */
static void serve_api(void)
{
    AUTO_CLOSE int fd = accept(slots[SLOT_API].fd, NULL, NULL);
    char request[16 * KIB] = "";
    bool done;

    if (read(fd, request, sizeof(request) - 1) <= 0)
        return;
    work();
    if (strstr(request, "/snapshot/create")) {
        done = save();
    } else if (strstr(request, "PUT /memory")) {
        done = serve_memory(strchr(request, '{'));
    } else {
        bool pauses = strstr(request, "Paused") != NULL;

        done = reach(pauses ? "pause" : "resume");
        if (done)
            set_paused(pauses);
    }

    const char *content = done ? "" : "{\"fault_message\":\"the script says no\"}";
    dprintf(fd, "HTTP/1.1 %d \r\nContent-Length: %zu\r\n\r\n%s", done ? 200 : 400, strlen(content),
            content);
}

static void restore(const char *directory)
{
    AUTO_CLOSE int directory_fd = open(directory, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int fd = openat(directory_fd, "state", O_RDONLY);
    AUTO_CLOSE int memory_fd = openat(directory_fd, "memory", O_RDONLY);
    uint64_t state[3] = {0};

    if (read_full(fd, state, sizeof(state)) < (ssize_t)sizeof(counter))
        end("error", 152, "the state is damaged");
    counter = state[0];
    memory.memory_steps = state[1];
    memory.disk_steps = state[2];
    scripted_memory_load(&memory, memory_fd);
}

/* Returns whether the guest boots. */
static bool take_arguments(char **argv)
{
    const char *snapshot = NULL;

    for (; argv[0]; argv++) {
        if (strcmp(argv[0], "--restore") == 0 || strcmp(argv[0], "--load") == 0 ||
            strcmp(argv[0], "--template") == 0) {
            snapshot = argv[1];
            is_paused = strcmp(argv[0], "--load") == 0;
            is_template = strcmp(argv[0], "--template") == 0;
        } else if (strcmp(argv[0], "--track-dirty-pages") == 0) {
            memory.tracks = true;
        } else if (strcmp(argv[0], "--memory") == 0) {
            parse_size(argv[1], &memory.size_bytes, &failure);
        } else if (strcmp(argv[0], "--api-sock") == 0) {
            slots[SLOT_API].fd = unix_listen(argv[1], &failure);
        } else if (strcmp(argv[0], "--disk") == 0 && !strstr(argv[1], ",ro")) {
            *strchrnul(argv[1], ',') = '\0';
            memory.disk_fd = open(argv[1], O_RDWR);
            if (flock(memory.disk_fd, LOCK_EX | LOCK_NB) < 0)
                end("error", 152, "a disk is in use");
        }
    }
    scripted_memory_open(&memory);
    if (snapshot)
        restore(snapshot);
    return !snapshot;
}

int main(int argc, char **argv)
{
    (void)argc;
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < SLOTS; i++)
        slots[i] = (struct pollfd){-1, POLLIN};
    slots[SLOT_OWNER].fd = MONITOR_FD_OWNER;
    slots[SLOT_VSOCK].fd = unix_listen(MONITOR_VSOCK_SOCKET, &failure);

    bool boots = take_arguments(argv);
    if (!reach("start") || (is_template && !reach("template")))
        end("error", 1, "the script says no");
    set_paused(is_paused);
    dprintf(MONITOR_FD_EVENTS, "{\"event\":\"start\",\"jail\":{\"missing\":{}}}\n");
    if (boots && reach("boot")) {
        if (scripted("fill-", "boot") &&
            mmap(NULL, memory.size_bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
            err(1, "mmap");
        add_channel(unix_connect(MONITOR_VSOCK_SOCKET "_1024", &failure));
        tell(slots[SLOT_CHANNELS].fd, FRAME_HELLO, "version", "1");
    }

    for (;;) {
        size_t count = is_paused ? SLOT_VSOCK : SLOTS, slot = 0;

        if (poll(slots, count, -1) < 0)
            err(1, "poll");
        while (!slots[slot].revents)
            slot++;
        if (slot == SLOT_OWNER)
            end("stopped", 0, "");
        else if (slot == SLOT_API)
            serve_api();
        else if (slot == SLOT_VSOCK)
            accept_channel();
        else
            serve_channel(slot);
    }
}
