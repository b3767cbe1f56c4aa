/* The console, on a socket pair as its terminal or on a socket of its own. */
#include "devices/console.h"
#include "base/unix_socket.h"
#include "fuzz/devices/session.h"

#include <assert.h>
#include <sys/socket.h>

static struct console_config config;
static int user_fd = -1;

static void attach(uint8_t variant)
{
    struct console_stdio stdio = {.escape = variant & 2};
    struct error err;
    int pair[2];

    config.backend = variant & 1 ? CONSOLE_SOCKET : CONSOLE_STDIO;
    session_path(config.path, sizeof(config.path), "console");
    close_fd(&user_fd);
    if (config.backend == CONSOLE_STDIO) {
        assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
        stdio.input_fd = pair[0];
        stdio.output_fd = dup(pair[0]);
        user_fd = pair[1];
    }
    guest_attach(console_create(&config, &stdio, &guest.host, &err), &err);
}

static void request(void)
{
    size_t length = input_number() % MIB;

    if (input_choice(2))
        session_offer(1, NULL, 0, length, 0);
    else
        session_offer(0, NULL, 0, 0, length);
}

static void host(void)
{
    static uint8_t bytes[128 * KIB];
    size_t length = input_number() % sizeof(bytes);
    struct error err;

    switch (input_choice(6)) {
    case 0:
        input_bytes(bytes, 4);
        send(user_fd, bytes, length, MSG_DONTWAIT);
        break;
    case 1:
        recv(user_fd, bytes, length, MSG_DONTWAIT);
        break;
    case 2:
        shutdown(user_fd, (int)(length % 3));
        break;
    case 3:
        close_fd(&user_fd);
        break;
    case 4:
        console_resize(guest.device, length, 24);
        break;
    default:
        if (config.backend == CONSOLE_SOCKET) {
            AUTO_CLOSE int fd = unix_connect(config.path, &err);

            if (user_fd < 0)
                user_fd = take_fd(&fd);
        }
        break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    session_run(&(struct target){attach, request, host}, data, size_bytes);
    return 0;
}
