/* The init of `thimble bench`. It prints one line before all else, and then serves requests. */
#include "tools/bench/guest/bench_protocol.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <termios.h>
#include <unistd.h>

#define TEXT_BYTES     8192
#define VMGENID_DRIVER "/sys/bus/platform/drivers/vmgenid"

static bool say(int fd, const char *line)
{
    return write(fd, line, strlen(line)) >= 0;
}

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void describe(void)
{
    char cmdline[TEXT_BYTES] = "";
    struct utsname system;

    uname(&system);
    mkdir("/proc", 0555);
    mount("proc", "/proc", "proc", 0, NULL);
    int fd = open("/proc/cmdline", O_RDONLY);
    if (read(fd, cmdline, sizeof(cmdline) - 1) > 0)
        printf(INIT_CMDLINE "%s", cmdline);
    close(fd);
    printf(INIT_RELEASE "%s\n", system.release);
}

static int open_log(void)
{
    mknod("/dev/kmsg", S_IFCHR | 0600, makedev(1, 11));
    return open("/dev/kmsg", O_RDWR | O_NONBLOCK);
}

static void mark(void)
{
    int fd = open_log();

    say(fd, "<7>" INIT_MARK_TEXT "\n");
    close(fd);
}

/* A record is "priority,sequence,microseconds,flags;message". */
static void print_log(void)
{
    char record[TEXT_BYTES];
    int fd = open_log();

    for (ssize_t length; (length = read(fd, record, sizeof(record) - 1)) > 0;) {
        char *rest = record;

        record[length] = '\0';
        strsep(&rest, ",");
        strsep(&rest, ",");
        const char *time_us = strsep(&rest, ",");
        strsep(&rest, ";");
        const char *message = strsep(&rest, "\n");
        if (message && (begins(message, INIT_MARK_TEXT) || begins(message, LOG_RUN_INIT) ||
                        begins(message, LOG_INITCALL_BEGIN) || begins(message, LOG_INITCALL_END)))
            printf(INIT_RECORD "%s %s\n", time_us, message);
    }
    close(fd);
}

/* A driver's directory has a link for each of its devices, and one to its module. */
static bool unbind_generation_id(void)
{
    mkdir("/sys", 0555);
    if (mount("sysfs", "/sys", "sysfs", 0, NULL) < 0)
        return false;

    DIR *driver = opendir(VMGENID_DRIVER);
    if (!driver)
        return access("/sys/bus/acpi/drivers/vmgenid", F_OK) < 0; /* Before Linux 6.10. */

    int fd = open(VMGENID_DRIVER "/unbind", O_WRONLY);
    bool unbound = true;
    for (const struct dirent *entry; (entry = readdir(driver));) {
        if (entry->d_type == DT_LNK && strcmp(entry->d_name, "module") != 0)
            unbound &= say(fd, entry->d_name);
    }
    close(fd);
    closedir(driver);
    return unbound;
}

static void stop_echo(void)
{
    struct termios mode;

    if (tcgetattr(STDIN_FILENO, &mode) < 0)
        return;
    mode.c_lflag &= ~(tcflag_t)ECHO;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

int main(void)
{
    char request[16];

    say(STDOUT_FILENO, INIT_FIRST_LINE "\n");
    stop_echo();
    while (read(STDIN_FILENO, request, sizeof(request)) > 0 && request[0] != INIT_QUIT) {
        if (request[0] == INIT_DESCRIBE)
            describe();
        else if (request[0] == INIT_MARK)
            mark();
        else if (request[0] == INIT_LOG)
            print_log();
        else if (request[0] == INIT_UNBIND && unbind_generation_id())
            puts(INIT_UNBOUND);
        if (request[0] != INIT_PING)
            fflush(stdout);
        say(STDOUT_FILENO, INIT_REPLY "\n");
    }
    /* Not every monitor has a power switch, but each ends at a reset. */
    return reboot(RB_AUTOBOOT);
}
