/*
 * exec-stopwatch GUEST RUNS
 *
 * Prints the mean time in milliseconds that libthimble takes to run `true` in a guest and give its
 * status. As many runs come first, untimed.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <thimble.h>
#include <time.h>

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void run_true(thimble_guest *guest)
{
    struct thimble_error error;
    struct thimble_status status;
    char output[4096];
    size_t length;
    thimble_command *command = thimble_command_new((const char *[]){"true", NULL}, &error);
    thimble_process *process = command ? thimble_exec(guest, command, &error) : NULL;
    int event = process ? THIMBLE_EVENT_NONE : -1;

    while (event >= 0 && event != THIMBLE_EVENT_EXIT)
        event = thimble_process_read(process, output, sizeof(output), &length, -1, &error);
    if (event < 0 || thimble_process_status(process, &status, &error) < 0)
        errx(1, "%s", error.message);
    if (status.code != 0)
        errx(1, "the command failed");
    thimble_process_close(process);
    thimble_command_free(command);
}

static double mean_ms(thimble_guest *guest, long runs)
{
    double start_ms = now_ms();

    for (long run = 0; run < runs; run++)
        run_true(guest);
    return (now_ms() - start_ms) / (double)runs;
}

int main(int argc, char **argv)
{
    struct thimble_error error;
    long runs = argc == 3 ? strtol(argv[2], NULL, 10) : 0;

    if (runs < 1)
        errx(2, "usage: exec-stopwatch GUEST RUNS");

    thimble_guest *guest = thimble_open(argv[1], &error);
    if (!guest)
        errx(1, "%s", error.message);
    mean_ms(guest, runs);
    printf("%.3f\n", mean_ms(guest, runs));
    thimble_close(guest);
    return 0;
}
