/* The x86-64 part of a snapshot. docs/snapshots.md lists the fields. */
#include "vmm/arch/x86_64/cpu_features.h"
#include "vmm/arch/x86_64/x86.h"
#include "vmm/kvm.h"

#include <asm/kvm_para.h>
#include <elf.h>
#include <sys/ioctl.h>

#define PVCLOCK_ENABLED BIT(0)
/* Far more than the second within which KVM takes a new TSC value for the old one. */
#define TSC_FAR_OFF BIT(44)

const uint16_t arch_elf_machine = EM_X86_64;

/* In the order of restore. */
static const struct vcpu_part parts_before_msrs[] = {
    VCPU_PART(MP_STATE), VCPU_PART(REGS),      VCPU_PART(SREGS), VCPU_PART(XSAVE),
    VCPU_PART(XCRS),     VCPU_PART(DEBUGREGS), VCPU_PART(LAPIC)};
static const struct vcpu_part part_after_msrs = VCPU_PART(VCPU_EVENTS);

/* One at a time, since only reading tells whether KVM has one that it does not list. */
static void read_msrs(const struct vcpu *vcpu, struct msr_list *msrs)
{
    struct arch_machine *arch = vcpu->machine->arch;
    struct msr_list chosen;

    host_msrs_to_save(&arch->host, &arch->cpu_model, &chosen);
    for (uint32_t i = 0; i < chosen.count; i++) {
        struct msr_list one = {.count = 1, .entries = {chosen.entries[i]}};

        if (ioctl(vcpu->fd, KVM_GET_MSRS, &one) != 1)
            continue;
        msrs->entries[msrs->count++] = one.entries[0];
        if (vcpu->index == 0 && one.entries[0].index == MSR_KVM_SYSTEM_TIME_NEW)
            arch->pvclock_msr = one.entries[0].data;
    }
}

static void msr_list_state(struct msr_list *msrs, struct state *state)
{
    state_u32(state, &msrs->count);
    for (uint32_t i = 0; i < msrs->count && state_check(state, i < MSRS_MAX, "too many MSRs");
         i++) {
        state_u32(state, &msrs->entries[i].index);
        state_bytes(state, &msrs->entries[i].data, sizeof(msrs->entries[i].data));
    }
}

static void write_msrs(const struct vcpu *vcpu, struct msr_list *msrs, struct state *state)
{
    const struct arch_machine *arch = vcpu->machine->arch;
    struct kvm_msr_entry *tsc = &msrs->entries[0];

    if (!state_check(state, host_msrs_to_restore(&arch->host, &arch->cpu_model, msrs),
                     "an MSR is unknown or out of order, or the TSC is missing"))
        return;
    tsc->data += (uint64_t)((unsigned __int128)arch->clock_skip_ns * arch->tsc_khz / NS_PER_MS);
    /*
     * Taking a near value for the old one keeps the vCPUs in step. But before Linux 6.7 it would
     * also set the first back to zero, in a guest that was saved in its first second.
     */
    if (vcpu->index == 0)
        ioctl(vcpu->fd, KVM_SET_MSRS,
              &(struct msr_list){1, 0, {{.index = MSR_TSC, .data = tsc->data + TSC_FAR_OFF}}});
    state_check(state, ioctl(vcpu->fd, KVM_SET_MSRS, msrs) == (int)msrs->count,
                "KVM refuses one of a vCPU's MSRs, so this host's CPU or kernel differs too much");
}

void arch_vcpu_state(struct vcpu *vcpu, struct state *state)
{
    struct msr_list msrs = {0};

    /* Before the local APIC, or a timer that fires between the two would be in neither. */
    if (!state->loading)
        read_msrs(vcpu, &msrs);
    for (size_t i = 0; i < ARRAY_SIZE(parts_before_msrs); i++) {
        if (parts_before_msrs[i].get == KVM_GET_XCRS && !vcpu->machine->arch->host.has_xcrs)
            state_bytes(state, &(struct kvm_xcrs){0}, sizeof(struct kvm_xcrs));
        else
            arch_vcpu_part_state(vcpu, &parts_before_msrs[i], state);
    }
    msr_list_state(&msrs, state);
    if (state->loading && !state->failure)
        write_msrs(vcpu, &msrs, state);
    arch_vcpu_part_state(vcpu, &part_after_msrs, state);
    if (state->loading)
        arch_vcpu_resumed(vcpu);
}

static void cpuid_state(struct cpuid_table *table, struct state *state)
{
    state_u32(state, &table->count);
    if (!state_check(state, table->count <= CPUID_MODEL_LEAVES_MAX, "too many CPUID leaves"))
        return;
    for (uint32_t i = 0; i < table->count; i++) {
        struct kvm_cpuid_entry2 *leaf = &table->leaves[i];
        uint32_t *fields[] = {&leaf->function, &leaf->index, &leaf->flags, &leaf->eax,
                              &leaf->ebx,      &leaf->ecx,   &leaf->edx};

        for (size_t field = 0; field < ARRAY_SIZE(fields); field++)
            state_u32(state, fields[field]);
    }
}

static int adopt_cpu_model(struct machine *machine, struct error *err)
{
    uint32_t khz = machine->arch->tsc_khz;

    for_each_vcpu (vcpu, machine) {
        uint32_t host_khz = (uint32_t)ioctl(vcpu->fd, KVM_GET_TSC_KHZ, 0);

        if (host_khz != khz && (!host_keeps_tsc_rate(&machine->arch->host, host_khz, khz) ||
                                ioctl(vcpu->fd, KVM_SET_TSC_KHZ, khz) < 0))
            return error_config(err,
                                "its TSC runs at %u kHz, which this host cannot make of its %u "
                                "kHz; restore it on the CPU model that it was taken on, or on one "
                                "with TSC scaling",
                                khz, host_khz);
        if (x86_set_cpuid(vcpu, err) < 0)
            return -1;
    }
    return 0;
}

int arch_cpu_model_state(struct machine *machine, struct state *state, struct error *err)
{
    struct arch_machine *arch = machine->arch;

    /* The guest then sees one long pause, on the TSC as on kvm-clock. */
    arch->clock_skip_ns = arch_wall_time_state(machine, state);
    state_u32(state, &arch->tsc_khz);
    cpuid_state(&arch->cpu_model, state);
    if (!state->loading || state->failure)
        return 0;
    if (cpu_features_check(&arch->cpu_model, &arch->host.cpuid, err) < 0)
        return -1;
    return adopt_cpu_model(machine, err);
}

int arch_platform_state(struct machine *machine, struct state *state, struct error *err)
{
    struct arch_machine *arch = machine->arch;
    struct kvm_clock_data clock = {0};

    if (!state->loading && kvm_call(machine->vm_fd, KVM_GET_CLOCK, &clock, err) < 0)
        return -1;
    ioapic_state(&arch->ioapic, state);
    state_bytes(state, &clock.clock, sizeof(clock.clock));
    if (!state->loading || state->failure)
        return 0;

    clock.clock += arch->clock_skip_ns;
    arch->changes++;
    if (kvm_call(machine->vm_fd, KVM_SET_CLOCK, &clock, err) < 0)
        return -1;
    return arch_serve_routes(machine, err);
}

/* KVM writes the time there whenever the vCPU is resumed. */
bool arch_changing_address(const struct machine *machine, gpa_t *address)
{
    *address = GPA(machine->arch->pvclock_msr & ~PVCLOCK_ENABLED);
    return machine->arch->pvclock_msr & PVCLOCK_ENABLED;
}
