#include "tools/bench/host_facts.h"

#include "base/io.h"
#include "host/common/deadline.h"
#include "host/common/spawn.h"
#include "host/common/values.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/result.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#define VERSION_TIMEOUT_MS 60000

/* A setting in sysfs, or null. Of a list of choices it gives the one in brackets. */
static json_t *setting(const char *path)
{
    char line[128];

    host_read_line(path, "", line, sizeof(line));
    char *chosen = strchr(line, '[') ? strchr(line, '[') + 1 : line;
    chosen[strcspn(chosen, "]")] = '\0';
    return chosen[0] ? result_string(chosen) : json_null();
}

json_t *host_describe(void)
{
    static const char *const platforms[] = {
        [PLATFORM_HARDWARE] = "hardware",
        [PLATFORM_VIRTUAL_MACHINE] = "virtual machine",
        [PLATFORM_EMULATOR] = "emulator",
    };
    const char *rig = getenv("THIMBLE_RIG");
    struct utsname system;
    char model[128];

    uname(&system);
    arch_cpu_model(model, sizeof(model));
    return json_pack("{ss ss so so si so so so}", "platform",
                     platforms[rig ? PLATFORM_EMULATOR : arch_platform()], "clock",
                     rig && strcmp(rig, "icount") == 0 ? "virtual" : "real", "architecture",
                     result_string(system.machine), "cpu", result_string(model), "cpus",
                     (int)sysconf(_SC_NPROCESSORS_ONLN), "linux", result_string(system.release),
                     "transparent_huge_pages",
                     setting("/sys/kernel/mm/transparent_hugepage/enabled"), "governor",
                     setting("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"));
}

const char *host_file_system(const char *path)
{
    static const struct {
        uint32_t magic;
        const char *name;
    } kinds[] = {
        {TMPFS_MAGIC, "tmpfs"},       {EXT4_SUPER_MAGIC, "ext4"},         {XFS_SUPER_MAGIC, "xfs"},
        {BTRFS_SUPER_MAGIC, "btrfs"}, {OVERLAYFS_SUPER_MAGIC, "overlay"},
    };
    struct statfs info;

    if (statfs(path, &info) < 0)
        return "other";
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if ((uint32_t)info.f_type == kinds[i].magic)
            return kinds[i].name;
    }
    return "other";
}

int host_hash_file(const char *path, char sha256[DIGEST_HEX_BYTES], struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    uint8_t block[64 * KIB];
    struct digest digest;
    struct stat info;
    ssize_t length;

    if (fd < 0 || fstat(fd, &info) < 0)
        return error_config(err, "cannot open %s: %m", path);
    if (!S_ISREG(info.st_mode))
        return error_config(err, "%s is not a regular file", path);
    digest_start(&digest);
    while ((length = read_full(fd, block, sizeof(block))) > 0)
        digest_add(&digest, block, (size_t)length);
    digest_finish(&digest, sha256);
    return length < 0 ? error_host(err, "cannot read %s: %m", path) : 0;
}

int host_program_version(const char *program, char *version, size_t size, struct error *err)
{
    uint64_t deadline_ns = deadline_after(VERSION_TIMEOUT_MS);
    char text[256] = "";
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_host(err, "cannot make a pipe: %m");
    AUTO_CLOSE int output = ends[0];
    pid_t pid = spawn_program(
        &(struct spawn){(const char *[]){program, "--version", NULL}, (int[]){-1, ends[1], -1}, 3},
        err);
    close_fd(&ends[1]);
    if (pid < 0)
        return -1;
    if (readable_by(output, deadline_ns) && read(output, text, sizeof(text) - 1) < 0)
        text[0] = '\0';
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);

    version[0] = '\0';
    for (char *rest = text, *word; !version[0] && (word = strsep(&rest, " \n"));) {
        word += word[0] == 'v';
        if (isdigit((unsigned char)word[0]))
            snprintf(version, size, "%s", word);
    }
    return 0;
}
