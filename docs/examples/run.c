/*
 * Runs its arguments as a command in a fresh guest, and exits as that did.
 *
 *     cc run.c $(pkg-config --cflags --libs thimble) -o run && ./run uname -a
 */
#include <stdio.h>
#include <thimble.h>

static thimble_guest *start_guest(struct thimble_error *error)
{
    thimble_config *config = thimble_config_new(error);
    thimble_guest *guest = NULL;

    if (config && thimble_config_set(config, "memory", "256M", error) == 0 &&
        thimble_config_set(config, "timeout", "5m", error) == 0)
        guest = thimble_start(config, 0, error);
    thimble_config_free(config);
    return guest;
}

int main(int argc, char **argv)
{
    struct thimble_status status = {.code = 125};
    struct thimble_error error;

    if (argc < 2) {
        fprintf(stderr, "usage: %s COMMAND...\n", argv[0]);
        return 125;
    }

    thimble_command *command = thimble_command_new((const char *const *)argv + 1, &error);
    thimble_guest *guest = command ? start_guest(&error) : NULL;
    thimble_process *process = guest ? thimble_exec(guest, command, &error) : NULL;

    if (!process || thimble_process_relay(process, -1, 1, 2, -1, &status, &error) < 0)
        fprintf(stderr, "%s\n", error.message);
    else if (status.message[0])
        fprintf(stderr, "%s\n", status.message);

    thimble_process_close(process);
    thimble_close(guest);
    thimble_command_free(command);
    return status.code;
}
