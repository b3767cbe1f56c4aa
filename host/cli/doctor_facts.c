/* What the report of `thimble doctor --self-test` says of the host. */
#include "host/cli/doctor.h"
#include "host/cli/host_file.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#define FACT_BYTES 256

/* Those that a host does not have, as on the other architecture, are left out. */
static const struct file_fact {
    const char *name, *path, *prefix;
} file_facts[] = {
    {"distribution", "/etc/os-release", "PRETTY_NAME="},
    {"linux", "/proc/sys/kernel/osrelease", ""},
    {"linux_build", "/proc/sys/kernel/version", ""},
    {"security_modules", "/sys/kernel/security/lsm", ""},
    {"machine_vendor", "/sys/class/dmi/id/sys_vendor", ""},
    {"machine", "/sys/class/dmi/id/product_name", ""},
    {"cpu", "/proc/cpuinfo", "model name\t: "},
    {"cpu_family", "/proc/cpuinfo", "cpu family\t: "},
    {"cpu_model", "/proc/cpuinfo", "model\t\t: "},
    {"cpu_stepping", "/proc/cpuinfo", "stepping\t: "},
    {"cpu_microcode", "/proc/cpuinfo", "microcode\t: "},
    {"cpu_midr", "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", ""},
    {"cpus_online", "/sys/devices/system/cpu/online", ""},
    {"memory", "/proc/meminfo", "MemTotal:"},
    {"huge_pages", "/sys/kernel/mm/transparent_hugepage/enabled", ""},
    {"clock_source", "/sys/devices/system/clocksource/clocksource0/current_clocksource", ""},
    {"kvm_intel_ept", "/sys/module/kvm_intel/parameters/ept", ""},
    {"kvm_intel_apicv", "/sys/module/kvm_intel/parameters/enable_apicv", ""},
    {"kvm_amd_npt", "/sys/module/kvm_amd/parameters/npt", ""},
    {"kvm_amd_avic", "/sys/module/kvm_amd/parameters/avic", ""},
};

/* Those in which hosts differ. */
static const struct kvm_fact {
    const char *name;
    unsigned long capability;
} kvm_facts[] = {
    {"kvm_max_vcpus", KVM_CAP_MAX_VCPUS}, {"kvm_tsc_control", KVM_CAP_TSC_CONTROL},
#ifdef KVM_CAP_XCRS
    {"kvm_xcrs", KVM_CAP_XCRS},
#endif
    {"kvm_xsave_bytes", KVM_CAP_XSAVE2},  {"kvm_address_bits", KVM_CAP_ARM_VM_IPA_SIZE},
};

static void add_text(json_t *facts, const char *name, const char *text)
{
    char line[FACT_BYTES];

    text += strspn(text, " \"");
    text_sanitize(line, sizeof(line), text, strcspn(text, "\""));
    if (line[0])
        json_object_set_new(facts, name, json_string(line));
}

json_t *doctor_facts(void)
{
    AUTO_CLOSE int kvm_fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    json_t *facts = json_object();
    struct utsname system;
    char text[FACT_BYTES];

    uname(&system);
    add_text(facts, "thimble", thimble_version());
    add_text(facts, "architecture", system.machine);
    add_text(facts, "user", geteuid() == 0 ? "root" : "ordinary");
    json_object_set_new(facts, "page_bytes", json_sprintf("%d", getpagesize()));
    for (size_t i = 0; i < ARRAY_SIZE(file_facts); i++) {
        host_read_line(file_facts[i].path, file_facts[i].prefix, text, sizeof(text));
        add_text(facts, file_facts[i].name, text);
    }
    for (size_t i = 0; kvm_fd >= 0 && i < ARRAY_SIZE(kvm_facts); i++) {
        int answer = ioctl(kvm_fd, KVM_CHECK_EXTENSION, kvm_facts[i].capability);

        json_object_set_new(facts, kvm_facts[i].name, json_sprintf("%d", answer));
    }
    return facts;
}
