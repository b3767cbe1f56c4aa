/*
 * stopwatch RUNS COMMAND...
 *
 * Prints the median, least and greatest time in milliseconds from COMMAND's exec until it has ended
 * with status 0. One more run comes first, untimed.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define RUNS_MAX 1000

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* The child notes the time just before its exec. */
static pid_t start(char **command, int output, double *start_ms)
{
    pid_t child = fork();
    if (child < 0)
        err(1, "fork");
    if (child > 0)
        return child;
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    *start_ms = now_ms();
    execvp(command[0], command);
    err(127, "%s", command[0]);
}

static void wait_for_success(int input, pid_t child)
{
    static char discarded[1 << 16];
    while (read(input, discarded, sizeof discarded) > 0)
        continue;
    int status;
    if (waitpid(child, &status, 0) < 0 || status != 0)
        errx(1, "the command failed");
}

static double time_run(char **command, double *start_ms)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        err(1, "pipe");
    pid_t child = start(command, ends[1], start_ms);
    close(ends[1]);
    wait_for_success(ends[0], child);
    double elapsed_ms = now_ms() - *start_ms;
    close(ends[0]);
    return elapsed_ms;
}

static int compare_times(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv)
{
    long runs = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    if (runs < 1 || runs > RUNS_MAX)
        errx(2, "usage: stopwatch RUNS COMMAND...");
    double *start_ms =
        mmap(NULL, sizeof *start_ms, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (start_ms == MAP_FAILED)
        err(1, "mmap");

    static double times_ms[RUNS_MAX];
    time_run(argv + 2, start_ms);
    for (long run = 0; run < runs; run++) {
        /* The host kernel is still freeing the last run's guest. */
        usleep(200000);
        times_ms[run] = time_run(argv + 2, start_ms);
    }
    qsort(times_ms, (size_t)runs, sizeof times_ms[0], compare_times);
    printf("%.2f %.2f %.2f\n", times_ms[runs / 2], times_ms[0], times_ms[runs - 1]);
}
