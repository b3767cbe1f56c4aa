/* `thimble doctor`: whether this host can run guests, and how to mend what it lacks. */
#include "host/cli/doctor.h"

#include "host/cli/flags.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum doctor_verdict {
    VERDICT_OK,
    VERDICT_WARNING, /* Guests run, with a feature or a defence less. */
    VERDICT_FAILED,
    VERDICT_SKIPPED,
};

static const char *const verdict_names[] = {"ok", "warning", "failed", "skipped"};

enum check_index {
    CHECK_KVM,
    CHECK_INSTALLATION,
    CHECK_STATE,
    CHECK_NAMESPACES,
    CHECK_LANDLOCK,
    CHECK_IO_URING,
    CHECK_PASST,
    CHECK_SKOPEO,
    CHECK_GUEST,
    CHECK_JAIL,
    /* From here on, only with --self-test. */
    CHECK_BOOT,
    CHECK_VCPUS,
    CHECK_DISK,
    CHECK_VSOCK,
    CHECK_SNAPSHOT,
    CHECK_CLONE,
    CHECK_SLEEP,
    CHECK_COUNT,
};

static const struct doctor_check {
    const char *name;
    doctor_check *run;
    enum doctor_verdict on_fault;
    uint64_t needs; /* A bit for each check that must have passed. */
} checks[CHECK_COUNT] = {
    [CHECK_KVM] = {"kvm", check_kvm, VERDICT_FAILED},
    [CHECK_INSTALLATION] = {"installation", check_installation, VERDICT_FAILED},
    [CHECK_STATE] = {"state", check_state, VERDICT_FAILED},
    [CHECK_NAMESPACES] = {"namespaces", check_namespaces, VERDICT_WARNING},
    [CHECK_LANDLOCK] = {"landlock", check_landlock, VERDICT_WARNING},
    [CHECK_IO_URING] = {"io_uring", check_io_uring, VERDICT_WARNING},
    [CHECK_PASST] = {"passt", check_passt, VERDICT_WARNING},
    [CHECK_SKOPEO] = {"skopeo", check_skopeo, VERDICT_WARNING},
    [CHECK_GUEST] = {"guest", check_guest, VERDICT_FAILED,
                     BIT(CHECK_KVM) | BIT(CHECK_INSTALLATION) | BIT(CHECK_STATE)},
    [CHECK_JAIL] = {"jail", check_jail, VERDICT_WARNING, BIT(CHECK_GUEST)},
    [CHECK_BOOT] = {"boot", self_test_boot, VERDICT_FAILED, BIT(CHECK_GUEST)},
    [CHECK_VCPUS] = {"vcpus", self_test_vcpus, VERDICT_FAILED, BIT(CHECK_BOOT)},
    [CHECK_DISK] = {"disk", self_test_disk, VERDICT_FAILED, BIT(CHECK_BOOT)},
    [CHECK_VSOCK] = {"vsock", self_test_vsock, VERDICT_FAILED, BIT(CHECK_BOOT)},
    [CHECK_SNAPSHOT] = {"snapshot", self_test_snapshot, VERDICT_FAILED, BIT(CHECK_BOOT)},
    [CHECK_CLONE] = {"clone", self_test_clone, VERDICT_FAILED, BIT(CHECK_SNAPSHOT)},
    [CHECK_SLEEP] = {"sleep", self_test_sleep, VERDICT_FAILED, BIT(CHECK_BOOT)},
};

int finding_cure(struct finding *finding, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(finding->cure, sizeof(finding->cure), format, arguments);
    va_end(arguments);
    return -1;
}

static enum doctor_verdict judge(const struct doctor_check *check, uint64_t passed,
                                 struct doctor *doctor, struct finding *finding)
{
    if (check->needs & ~passed) {
        FINDING_NOTE(finding, "not tried, because of the failures above");
        return VERDICT_SKIPPED;
    }
    return check->run(doctor, finding) == 0 ? VERDICT_OK : check->on_fault;
}

/* Prints the finding or, if there is a list, adds it to that. */
static void present(const char *name, enum doctor_verdict verdict, const struct finding *finding,
                    json_t *list)
{
    char found[ERROR_MESSAGE_BYTES], cure[DOCTOR_CURE_BYTES];

    text_sanitize(found, sizeof(found), finding->found.message, strlen(finding->found.message));
    text_sanitize(cure, sizeof(cure), finding->cure, strlen(finding->cure));
    if (list) {
        json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:s?}", "name", name, "status",
                                              verdict_names[verdict], "detail", found, "cure",
                                              cure[0] ? cure : NULL));
        return;
    }
    printf("%-8s %-13s %s\n", verdict_names[verdict], name, found);
    if (cure[0])
        printf("%-8s %-13s to mend it: %s\n", "", "", cure);
    /* The next check may hang, and this one belongs in the report of that. */
    fflush(stdout);
}

static void print_facts(json_t *facts)
{
    const char *name;
    json_t *value;

    json_object_foreach(facts, name, value) printf("%-22s %s\n", name, json_string_value(value));
    putchar('\n');
}

/* Returns whether none failed. */
static bool run_checks(struct doctor *doctor, size_t count, json_t *list)
{
    uint64_t passed = 0;
    bool is_well = true;

    for (size_t i = 0; i < count; i++) {
        struct finding finding = {0};
        enum doctor_verdict verdict = judge(&checks[i], passed, doctor, &finding);

        passed |= verdict == VERDICT_OK ? BIT(i) : 0;
        is_well &= verdict != VERDICT_FAILED;
        present(checks[i].name, verdict, &finding, list);
    }
    return is_well;
}

int command_doctor(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"self-test", NULL,
         "also try two vCPUs, a disk, vsock, a snapshot, a clone and sleep; for a bug report"},
        {"json", NULL, "print a JSON object"},
        {0}};
    static const struct syntax syntax = {
        "", "Check this host, and say how to mend it. Exit with 1 if a check fails.", flags};
    AUTO_INVOCATION struct invocation invocation;
    struct doctor doctor = {.self_test = {.registry_fd = -1, .claim_fd = -1}};

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    bool is_self_test = invocation_flag(&invocation, "self-test") != NULL;
    json_auto_t *list = invocation_flag(&invocation, "json") ? json_array() : NULL;
    json_auto_t *facts = is_self_test ? doctor_facts() : NULL;
    if (facts && !list)
        print_facts(facts);
    bool is_well = run_checks(&doctor, is_self_test ? CHECK_COUNT : CHECK_BOOT, list);
    self_test_end(&doctor.self_test);
    if (list) {
        json_auto_t *summary = json_pack("{s:b, s:O*, s:O*, s:O}", "ok", is_well, "host", facts,
                                         "jail", doctor.jail, "checks", list);

        json_dumpf(summary, stdout, 0);
        putchar('\n');
    }
    json_decref(doctor.jail);
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
