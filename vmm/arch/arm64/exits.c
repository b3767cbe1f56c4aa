/* The date, the early console, and the exits that end a guest. vCPU threads. */
#include "boot/arm64/layout.h"
#include "vmm/arch/arm64/arm64.h"

#include <inttypes.h>
#include <string.h>

#define GENERAL_REGISTERS 31

/*
 * A PL031's first register has the time in seconds, and a PL011's takes a character. Their others
 * read as zero, which tells the console's driver that there is room.
 */
void arch_mmio_access(struct machine *machine, gpa_t address, bool is_write, uint8_t *data,
                      size_t length)
{
    uint64_t device = align_down(address.value, ARM64_PRIMECELL_BYTES);
    bool is_console = device == ARM64_EARLY_CONSOLE && machine->config->early_console;

    if (is_write && address.value == ARM64_EARLY_CONSOLE)
        arch_early_console_write(machine, data[0]);
    if (is_write || (device != ARM64_CLOCK && !is_console))
        return;

    /* The coarse clock needs no system call on any host. */
    uint64_t value =
        address.value == ARM64_CLOCK ? (uint32_t)(clock_ns(CLOCK_REALTIME_COARSE) / NS_PER_S) : 0;
    memcpy(data, &value, length);
}

enum ending arch_handle_exit(struct vcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;

    switch (run->exit_reason) {
    case KVM_EXIT_SYSTEM_EVENT:
        if (run->system_event.type != KVM_SYSTEM_EVENT_RESET)
            return ENDING_POWER_OFF;
        /* The monitor's kernel arguments keep a warm reset for a panic. */
        return run->system_event.data[0] & KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2 ? ENDING_PANIC
                                                                                   : ENDING_REBOOT;
    case KVM_EXIT_ARM_NISV:
        vcpu_report(vcpu,
                    "the guest crashed: vCPU %u reached for %#llx, outside RAM, with an "
                    "instruction that KVM cannot emulate",
                    vcpu->index, run->arm_nisv.fault_ipa);
        break;
    default:
        vcpu_report(vcpu, "the guest crashed: unexpected exit %u on vCPU %u", run->exit_reason,
                    vcpu->index);
    }
    return ENDING_CRASH;
}

static uint64_t read_register(const struct vcpu *vcpu, uint64_t id)
{
    uint64_t value = 0;

    arm64_get_register(vcpu, id, &value);
    return value;
}

void arch_report_registers(struct vcpu *vcpu)
{
    uint64_t x[GENERAL_REGISTERS];

    /* An ID counts in 32-bit words. */
    for (uint64_t i = 0; i < GENERAL_REGISTERS; i++)
        x[i] = read_register(vcpu, CORE_REGISTER(regs.regs[0]) + 2 * i);
    vcpu_report(vcpu, "pc  %016" PRIx64 " lr  %016" PRIx64 " sp  %016" PRIx64 " pstate %" PRIx64,
                read_register(vcpu, CORE_REGISTER(regs.pc)), x[GENERAL_REGISTERS - 1],
                read_register(vcpu, CORE_REGISTER(sp_el1)),
                read_register(vcpu, CORE_REGISTER(regs.pstate)));
    for (unsigned i = 0; i < GENERAL_REGISTERS - 1; i += 3)
        vcpu_report(vcpu, "x%-2u %016" PRIx64 " x%-2u %016" PRIx64 " x%-2u %016" PRIx64, i, x[i],
                    i + 1, x[i + 1], i + 2, x[i + 2]);
}

/* arm64 has no way to tell the guest. */
void arch_vcpu_resumed(struct vcpu *vcpu)
{
    (void)vcpu;
}
