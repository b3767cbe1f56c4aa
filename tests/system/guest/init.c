/*
 * The host sends a shell command and a zero byte. It gets back the command's stdout and stderr,
 * then a record separator, "status N" and a newline. BusyBox's poweroff and reboot signal this
 * process.
 */
#include "tests/system/guest/probe.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static void shut_down(int signal_number)
{
    sync();                                                        /* NOLINT: a bare system call */
    reboot(signal_number == SIGTERM ? RB_AUTOBOOT : RB_POWER_OFF); /* NOLINT: the same */
}

/* Failures are let pass: the kernel or an initramfs may have mounted some of these. */
static void mount_file_systems(void)
{
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    mkdir("/dev/pts", 0755);
    mkdir("/dev/shm", 01777);
    mount("pts", "/dev/pts", "devpts", 0, NULL);
    mount("proc", "/proc", "proc", 0, NULL);
    mount("sys", "/sys", "sysfs", 0, NULL);
    mount("tmp", "/tmp", "tmpfs", 0, NULL);
}

/* With a modular kernel the console may appear only after init has started. */
static void open_console(void)
{
    int console;
    while ((console = open("/dev/hvc0", O_RDWR | O_NOCTTY)) < 0)
        usleep(10000);
    struct termios mode;
    tcgetattr(console, &mode);
    cfmakeraw(&mode);
    tcsetattr(console, TCSANOW, &mode);
    for (int fd = 0; fd < 3; fd++)
        dup2(console, fd);
    closefrom(3);
}

static int run_command(const char *command)
{
    pid_t child = vfork(); /* NOLINT: far quicker than fork() in a nested guest */
    if (child == 0) {
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    int status = 0;
    while (child > 0 && wait(&status) != child)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void init_run(void)
{
    mount_file_systems();
    open_console();
    signal(SIGUSR2, shut_down);
    signal(SIGTERM, shut_down);
    setenv("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
    dprintf(STDOUT_FILENO, "probe: ready\n");

    char *command = NULL;
    size_t capacity = 0;
    while (getdelim(&command, &capacity, '\0', stdin) > 0)
        dprintf(STDOUT_FILENO, "\036status %d\n", run_command(command));
    err(1, "read the console");
}
