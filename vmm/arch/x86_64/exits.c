/* Port accesses, and the exits that end a guest. vCPU threads. */
#include "vmm/arch/x86_64/x86.h"

#include <cpuid.h>
#include <string.h>
#include <sys/ioctl.h>

/* Linux reads PORT_RESET, writes 0x02, and then one of these. */
#define RESET_WARM 0x06 /* The monitor's kernel arguments keep this for a panic. */
#define RESET_COLD 0x0e

/* Linux pokes at the PIC, the PIT and the RTC though none is there: they read as all ones. */
static enum ending port_access(const struct vcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;
    uint8_t *data = (uint8_t *)run + run->io.data_offset;

    if (run->io.direction == KVM_EXIT_IO_IN) {
        memset(data, run->io.port == PORT_RESET ? 0 : 0xff, (size_t)run->io.size * run->io.count);
        return ENDING_NONE;
    }
    if (run->io.size != 1)
        return ENDING_NONE;
    if (run->io.port == PORT_EARLY_CONSOLE)
        arch_early_console_write(vcpu->machine, data[0]);
    if (run->io.port == PORT_RESET && data[0] == RESET_WARM)
        return ENDING_PANIC;
    return run->io.port == PORT_RESET && data[0] == RESET_COLD ? ENDING_REBOOT : ENDING_NONE;
}

static bool host_has_virtualization(void)
{
    unsigned unused, intel = 0, amd = 0;

    __get_cpuid(0x1, &unused, &unused, &intel, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &amd, &unused);
    return intel & BIT(5) || amd & BIT(2);
}

enum ending arch_handle_exit(struct vcpu *vcpu)
{
    const struct kvm_run *run = vcpu->run;

    switch (run->exit_reason) {
    case KVM_EXIT_IO:
        return port_access(vcpu);
    case KVM_EXIT_SHUTDOWN:
        vcpu_report(vcpu, "the guest crashed: a triple fault on vCPU %u", vcpu->index);
        break;
    case KVM_EXIT_INTERNAL_ERROR:
        vcpu_report(vcpu, "KVM cannot run vCPU %u: internal error %u%s", vcpu->index,
                    run->internal.suberror,
                    run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION
                        ? ", an instruction that it cannot emulate"
                        : "");
        break;
    case KVM_EXIT_FAIL_ENTRY:
        vcpu_report(vcpu, "KVM cannot run vCPU %u: the CPU refused to enter it, reason %#llx",
                    vcpu->index, run->fail_entry.hardware_entry_failure_reason);
        break;
    default:
        vcpu_report(vcpu, "the guest crashed: unexpected exit %u on vCPU %u", run->exit_reason,
                    vcpu->index);
    }
    if (!host_has_virtualization())
        vcpu_report(vcpu, "this CPU has neither VT-x nor AMD-V, so its /dev/kvm cannot run an "
                          "ordinary Linux; use bare metal, nested virtualization, or ./dev rig");
    return ENDING_CRASH;
}

void arch_report_registers(struct vcpu *vcpu)
{
    struct kvm_regs r;
    struct kvm_sregs s;

    if (ioctl(vcpu->fd, KVM_GET_REGS, &r) < 0 || ioctl(vcpu->fd, KVM_GET_SREGS, &s) < 0)
        return;
    vcpu_report(vcpu, "rip %016llx rsp %016llx rbp %016llx rflags %08llx", r.rip, r.rsp, r.rbp,
                r.rflags);
    vcpu_report(vcpu, "rax %016llx rbx %016llx rcx %016llx rdx %016llx", r.rax, r.rbx, r.rcx,
                r.rdx);
    vcpu_report(vcpu, "rsi %016llx rdi %016llx r8  %016llx r9  %016llx", r.rsi, r.rdi, r.r8, r.r9);
    vcpu_report(vcpu, "r10 %016llx r11 %016llx r12 %016llx r13 %016llx", r.r10, r.r11, r.r12,
                r.r13);
    vcpu_report(vcpu, "r14 %016llx r15 %016llx cs  %04x ss %04x efer %llx", r.r14, r.r15,
                s.cs.selector, s.ss.selector, s.efer);
    vcpu_report(vcpu, "cr0 %016llx cr2 %016llx cr3 %016llx cr4 %016llx", s.cr0, s.cr2, s.cr3,
                s.cr4);
}

void arch_vcpu_resumed(struct vcpu *vcpu)
{
    /* It fails, harmlessly, until the guest has turned its clock on. */
    ioctl(vcpu->fd, KVM_KVMCLOCK_CTRL, 0);
}
