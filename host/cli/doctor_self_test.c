/*
 * `thimble doctor --self-test`. Its files and guests lie in a directory that is claimed as a
 * guest's would be, so that the next command sweeps it up if this process is killed.
 */
#include "base/io.h"
#include "host/cli/doctor.h"
#include "host/common/own_paths.h"
#include "host/common/registry.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define PATTERN_BYTES MIB

/* Runs a timer and a program on each vCPU, and leaves their number in $cpus. */
#define ON_EACH_VCPU                                                                               \
    "cpus=$(nproc); for cpu in $(seq 0 $((cpus - 1))); do"                                         \
    "  ran=$(taskset $((1 << cpu)) sh -ec 'sleep 0.01; cut -d \" \" -f 39 /proc/self/stat');"      \
    "  [ $ran = $cpu ] || { echo a program for vCPU $cpu ran on vCPU $ran >&2; exit 1; };"         \
    "done;"
/* The same random bytes in memory and on the scratch disk, of which the guest caches none. */
#define MAKE_MARKS                                                                                 \
    "head -c 65536 /dev/urandom | tee /mark >/dev/shm/mark; sync; echo 1 "                         \
    ">/proc/sys/vm/drop_caches;"
#define CHECK_MARKS "cmp /mark /dev/shm/mark >&2;"

/* Every word differs, so that a block in the wrong place shows. */
static uint32_t pattern_word(size_t index)
{
    return (uint32_t)index * 2654435761U + 1;
}

static int write_pattern(int fd)
{
    AUTO_FREE uint32_t *words = malloc(PATTERN_BYTES);

    for (size_t i = 0; words && i < PATTERN_BYTES / sizeof(*words); i++)
        words[i] = pattern_word(i);
    return words ? pwrite_full(fd, words, PATTERN_BYTES, 0) : -1;
}

/* The pattern must fill the file from `offset` to its end. */
static int check_pattern(int fd, uint64_t offset, struct finding *finding)
{
    AUTO_FREE uint32_t *words = malloc(PATTERN_BYTES + 1);
    ssize_t length = words ? pread_full(fd, words, PATTERN_BYTES + 1, offset) : -1;

    if (length < 0)
        return error_host(&finding->found, "cannot read what the guest wrote: %m");
    if (length != PATTERN_BYTES)
        return error_host(&finding->found, "%zd bytes of 1 MiB came back from the guest", length);
    for (size_t i = 0; i < PATTERN_BYTES / sizeof(*words); i++) {
        if (words[i] != pattern_word(i))
            return error_host(&finding->found, "the data came back damaged, from byte %zu on",
                              i * sizeof(*words));
    }
    return 0;
}

int self_test_begin(struct self_test *test, struct error *err)
{
    char state[PATH_MAX];

    snprintf(test->name, sizeof(test->name), "self-test-%d", getpid());
    test->registry_fd = registry_open(true, err);
    if (test->registry_fd < 0)
        return -1;
    test->claim_fd = registry_claim(test->registry_fd, test->name, err);
    if (test->claim_fd < 0)
        return -1;
    if (!realpath(fd_path(test->claim_fd).text, test->directory))
        return error_host(err, "cannot find the self-test's directory: %m");
    /*
     * What guests leave in a state directory then goes with the rest. It is one level down, since
     * keepers lock a state directory, and this process holds the lock of the claimed one.
     */
    if (path_format(state, err, "%s/state", test->directory) < 0)
        return -1;
    return setenv("THIMBLE_STATE_DIR", state, 1) < 0 ? error_memory(err) : 0;
}

/* If the new guest passes `script`, it takes the place of the one before in the later checks. */
static int boot_subject(struct self_test *test, const char *cpus, const char *script,
                        struct finding *finding)
{
    char disk[PATH_MAX];

    if (path_format(disk, &finding->found, "%s/disk-%s", test->directory, cpus) < 0)
        return -1;
    AUTO_CLOSE int fd = open(disk, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || write_pattern(fd) < 0 || ftruncate(fd, 2 * PATTERN_BYTES) < 0)
        return error_host(&finding->found, "cannot write %s: %m", disk);

    thimble_guest *guest =
        trial_start((const char *[]){"cpus", cpus, "scratch", "8M", "disk", disk, NULL}, finding);
    if (!guest || trial_run(guest, script, finding) < 0) {
        thimble_close(guest);
        return -1;
    }
    thimble_close(test->guest);
    test->guest = guest;
    memcpy(test->disk, disk, sizeof(disk));
    return 0;
}

int self_test_boot(struct doctor *doctor, struct finding *finding)
{
    return boot_subject(&doctor->self_test, "1",
                        "echo Linux $(uname -r) booted with a scratch disk, on the clock source "
                        "$(cat /sys/devices/system/clocksource/*/current_clocksource)",
                        finding);
}

int self_test_vcpus(struct doctor *doctor, struct finding *finding)
{
    return boot_subject(&doctor->self_test, "2",
                        ON_EACH_VCPU
                        "[ $cpus = 2 ] || { echo $cpus of 2 vCPUs came up >&2; exit 1; };"
                        "echo each of two vCPUs ran a program and a timer",
                        finding);
}

int self_test_disk(struct doctor *doctor, struct finding *finding)
{
    if (trial_run(doctor->self_test.guest,
                  "dd if=/dev/vdb of=/dev/vdb bs=1M count=1 seek=1 conv=notrunc,fsync;"
                  "echo the guest read, wrote and flushed 1 MiB",
                  finding) < 0)
        return -1;

    AUTO_CLOSE int fd = open(doctor->self_test.disk, O_RDONLY | O_CLOEXEC);
    return check_pattern(fd, PATTERN_BYTES, finding);
}

int self_test_vsock(struct doctor *doctor, struct finding *finding)
{
    AUTO_CLOSE int sent_fd = memfd_create("sent", MFD_CLOEXEC);
    AUTO_CLOSE int received_fd = memfd_create("received", MFD_CLOEXEC);

    if (sent_fd < 0 || received_fd < 0 || write_pattern(sent_fd) < 0)
        return error_host(&finding->found, "cannot make the data to send: %m");
    if (trial_relay(doctor->self_test.guest, "cat", sent_fd, received_fd, finding) < 0)
        return -1;
    FINDING_NOTE(finding, "1 MiB went to the guest and back");
    return check_pattern(received_fd, 0, finding);
}

static int snapshot_path(const struct self_test *test, char path[PATH_MAX], struct finding *finding)
{
    return path_format(path, &finding->found, "%s/snapshot", test->directory);
}

int self_test_snapshot(struct doctor *doctor, struct finding *finding)
{
    thimble_guest *guest = doctor->self_test.guest;
    struct thimble_error error;
    char path[PATH_MAX];

    if (snapshot_path(&doctor->self_test, path, finding) < 0 ||
        trial_run(guest, MAKE_MARKS, finding) < 0)
        return -1;
    if (thimble_snapshot(guest, path, 0, &error) < 0)
        return error_host(&finding->found, "%s", error.message);
    return trial_run(guest, ON_EACH_VCPU CHECK_MARKS "echo the guest was saved, and went on",
                     finding);
}

int self_test_clone(struct doctor *doctor, struct finding *finding)
{
    char path[PATH_MAX];

    if (snapshot_path(&doctor->self_test, path, finding) < 0)
        return -1;

    thimble_guest *clone = trial_start((const char *[]){"from", path, NULL}, finding);
    if (!clone)
        return -1;
    int result = trial_run(
        clone, ON_EACH_VCPU CHECK_MARKS "echo a clone ran, with the saved memory and disk",
        finding);
    thimble_close(clone);
    return result;
}

int self_test_sleep(struct doctor *doctor, struct finding *finding)
{
    thimble_guest *guest = doctor->self_test.guest;
    struct thimble_error error;

    if (trial_run(guest, MAKE_MARKS, finding) < 0)
        return -1;
    if (thimble_sleep(guest, &error) < 0 || thimble_wake(guest, &error) < 0)
        return error_host(&finding->found, "%s", error.message);
    return trial_run(
        guest, ON_EACH_VCPU CHECK_MARKS "echo the guest slept, and woke with its memory and disk",
        finding);
}

void self_test_end(struct self_test *test)
{
    thimble_close(test->guest);
    if (test->claim_fd >= 0)
        registry_release(test->registry_fd, test->name);
    close_fd(&test->claim_fd);
    close_fd(&test->registry_fd);
}
