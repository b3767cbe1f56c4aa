/* The checks of `thimble doctor`, which doctor.c runs in turn and presents. One thread. */
#pragma once

#include "host/common/public_error.h"

#include <jansson.h>
#include <limits.h>

#define DOCTOR_CURE_BYTES (PATH_MAX + 256)

/* What a check leaves. One that returns -1 may also give a cure. */
struct finding {
    struct error found;
    char cure[DOCTOR_CURE_BYTES];
};

#define FINDING_NOTE(finding, ...) error_set(&(finding)->found, ERROR_HOST, __VA_ARGS__)

/* Sets the cure, and returns -1. */
int finding_cure(struct finding *finding, const char *format, ...) PRINTF_LIKE(2);

/* What checks leave for later ones. */
struct doctor {
    bool lacks_namespaces;
    json_t *jail; /* From the monitor's start event. */
    struct self_test {
        int registry_fd, claim_fd;
        char name[32], directory[PATH_MAX];
        thimble_guest *guest;
        char disk[PATH_MAX]; /* The file behind that guest's /dev/vdb. */
    } self_test;
};

typedef int doctor_check(struct doctor *doctor, struct finding *finding);

/* doctor_host.c: these need no guest. */
doctor_check check_kvm, check_installation, check_state, check_namespaces, check_landlock,
    check_io_uring, check_passt, check_skopeo;

/* doctor_guest.c */
doctor_check check_guest, check_jail;

/* `options` holds a name, then its value, and so on until NULL. */
thimble_guest *trial_start(const char *const *options, struct finding *finding);

/* Runs a shell script that must succeed. With -1, its input is empty or its output is dropped. */
int trial_relay(thimble_guest *guest, const char *script, int stdin_fd, int stdout_fd,
                struct finding *finding);

/* The same with no input. The script's output becomes what was found. */
int trial_run(thimble_guest *guest, const char *script, struct finding *finding);

/* doctor_self_test.c: self_test_boot comes first. */
doctor_check self_test_boot, self_test_vcpus, self_test_disk, self_test_vsock, self_test_snapshot,
    self_test_clone, self_test_sleep;

/* Between these two, guests have a state directory of their own. The second removes it. */
int self_test_begin(struct self_test *test, struct error *err);
void self_test_end(struct self_test *test);

/* doctor_facts.c: an object of texts for a bug report. It names no host, user or address. */
json_t *doctor_facts(void);
