/* The console, on a terminal, a pipe, a file or a socket of its own. */
#include "devices/console.h"
#include "fuzz/devices/fuzz_session.h"

#include <string.h>

#define GUEST_FILLER 'g'

static void receive(const struct host_stream *stream, const uint8_t *data, size_t length)
{
    (void)stream;
    require(!session.honest || is_all(data, GUEST_FILLER, length),
            "the console wrote bytes that are not the guest's");
}

static struct virtio_device *create(struct error *err)
{
    static const enum console_backend backends[] = {CONSOLE_STDIO, CONSOLE_SOCKET, CONSOLE_FILE};
    struct console_config config = {backends[input_choice(ARRAY_SIZE(backends))], "console"};
    unsigned flags = input_byte();
    struct console_stdio stdio = {-1, -1, flags & 1};

    host.receiving = receive;
    host.room_bytes = input_room();
    if (config.backend == CONSOLE_STDIO) {
        stdio.output_fd = host_open_stream()->number;
        stdio.input_fd = flags & 2 ? -1 : host_open_stream()->number;
    }
    return console_create(&config, &stdio, &guest.host, err);
}

static void request(void)
{
    bool is_input = input_choice(2);
    size_t length = (input_number() + 1) % (256 * KIB);

    session_offer(
        is_input ? (struct offered_chain){0, .writable_bytes = length}
                 : (struct offered_chain){1, .readable_bytes = length, .filler = GUEST_FILLER});
}

static void type(struct host_fd *fd)
{
    static const uint8_t keys[] = {'a', 0x1d, 'q', '\n'};
    uint8_t typed[4];
    size_t length = (input_number() + 1) % (128 * KIB);

    for (size_t i = 0; i < sizeof(typed); i++)
        typed[i] = keys[input_choice(sizeof(keys))];
    host_send(fd, typed, sizeof(typed), length);
}

static void act(void)
{
    unsigned action = input_choice(5);
    struct host_fd *fd = host_pick(HOST_STREAM, 1 + input_byte());

    if (action == 0)
        type(fd);
    else if (action == 1)
        host_make_room(fd, input_room());
    else if (action == 2)
        host_shut_down(fd, (int)input_choice(3));
    else if (action == 3)
        host_call(host_pick(HOST_LISTENER, 0), "hello", input_choice(6), 0);
    else if (!console_stop_requested(guest.device))
        console_resize(guest.device, input_byte(), 24);
}

static void start(void)
{
    session_stock(0, 2, 4096);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    session_run(&(struct target){create, request, act, .start = start}, data, size_bytes);
    return 0;
}
