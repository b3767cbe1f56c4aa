/* The VM's interrupt controller and CPU model, and the vCPUs' state at boot. */
#include "boot/x86_64/layout.h"
#include "vmm/arch/x86_64/cpu_features.h"
#include "vmm/arch/x86_64/x86.h"
#include "vmm/kvm.h"

#include <inttypes.h>
#include <sys/ioctl.h>

#define CR0_PROTECTED_PAGING (BIT(0) | BIT(4) | BIT(31))
#define CR4_PAE              BIT(5)
#define EFER_LONG_MODE       (BIT(8) | BIT(10))
#define RFLAGS_FIXED         BIT(1)

/*
 * KVM takes HWCR's bit 24 since Linux 6.7. No capability says so, and before that each attempt is
 * an error in the host's log. This one, KVM_CAP_USER_MEMORY2, is of Linux 6.8.
 */
#define CAP_OF_LINUX_6_8 231

static int enable(const struct machine *machine, uint32_t capability, uint64_t argument)
{
    return ioctl(machine->vm_fd, KVM_ENABLE_CAP,
                 &(struct kvm_enable_cap){.cap = capability, .args = {argument}});
}

static bool has(const struct machine *machine, long capability)
{
    return ioctl(machine->kvm_fd, KVM_CHECK_EXTENSION, capability) > 0;
}

static int describe_host(const struct machine *machine, struct host_cpu *host, struct error *err)
{
    struct msr_list microcode = {.count = 1, .entries = {{.index = MSR_MICROCODE}}};

    host->cpuid.count = CPUID_LEAVES_MAX;
    host->msrs.count = HOST_MSRS_MAX;
    if (kvm_call(machine->kvm_fd, KVM_GET_SUPPORTED_CPUID, &host->cpuid, err) < 0 ||
        kvm_call(machine->kvm_fd, KVM_GET_MSR_INDEX_LIST, &host->msrs, err) < 0 ||
        kvm_call(machine->kvm_fd, KVM_GET_MSRS, &microcode, err) < 0)
        return -1;
    host->microcode = microcode.entries[0].data;
    /* KVM_CAP_XSAVE is always there: without XSAVE, KVM fills that struct from FXSAVE's. */
    host->has_xcrs = has(machine, KVM_CAP_XCRS);
    host->scales_tsc = has(machine, KVM_CAP_TSC_CONTROL);
    host->takes_tsc_freq_sel = has(machine, CAP_OF_LINUX_6_8);
    return 0;
}

static int check_address_width(const struct machine *machine, struct error *err)
{
    const struct guest_region *last = &machine->memory.regions[machine->memory.region_count - 1];
    unsigned bits = cpuid_address_bits(&machine->arch->cpu_model);

    if (bits > 32 && last->base.value + last->size_bytes > BIT(bits))
        return error_config(err, "this CPU can give a guest %" PRIu64 " GiB at most; ask for less",
                            (BIT(bits) - (X86_HOLE_END - X86_HOLE_START)) / GIB);
    return 0;
}

unsigned long arch_vm_type(const struct machine *machine)
{
    (void)machine;
    return 0;
}

int arch_create(struct machine *machine, struct error *err)
{
    struct arch_machine *arch = machine->arch = calloc(1, sizeof(*arch));

    if (!arch)
        return error_host(err, "out of memory");
    pthread_mutex_init(&arch->lock, NULL);
    ioapic_init(&arch->ioapic, boot_pin_count(&machine->layout));

    /* No pin is reserved: that is only for level interrupts, whose ends would exit to us. */
    if (enable(machine, KVM_CAP_SPLIT_IRQCHIP, 0) < 0)
        return error_host(err, "KVM has no split irqchip: %m; use Linux 5.9 or later");
    /* Less of the host kernel for the guest to reach. Before Linux 5.18, CPUID alone hides it. */
    enable(machine, KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE);

    if (kvm_call(machine->vm_fd, KVM_SET_TSS_ADDR, X86_KVM_TSS, err) < 0 ||
        describe_host(machine, &arch->host, err) < 0)
        return -1;
    cpuid_make_model(&arch->host.cpuid, &arch->cpu_model);
    return check_address_width(machine, err);
}

void arch_destroy(struct machine *machine)
{
    free(machine->arch);
}

int x86_set_cpuid(const struct vcpu *vcpu, struct error *err)
{
    const struct config *config = vcpu->machine->config;
    struct cpuid_topology topology = {config->vcpu_count,
                                      config->smt && config->vcpu_count % 2 == 0 ? 2 : 1};
    struct cpuid_table table;

    cpuid_for_vcpu(&vcpu->machine->arch->cpu_model, topology, vcpu->index, &table);
    if (kvm_call(vcpu->fd, KVM_SET_CPUID2, &table, err) < 0)
        return -1;
    /* Else a guest can use the paravirtual features that CPUID hides. Since Linux 5.10. */
    ioctl(vcpu->fd, KVM_ENABLE_CAP,
          &(struct kvm_enable_cap){.cap = KVM_CAP_ENFORCE_PV_FEATURE_CPUID, .args = {1}});
    return 0;
}

static struct kvm_segment flat_segment(uint16_t selector, bool code)
{
    return (struct kvm_segment){.limit = UINT32_MAX,
                                .selector = selector,
                                .type = code ? 11 : 3,
                                .present = 1,
                                .db = !code,
                                .s = 1,
                                .l = code,
                                .g = 1};
}

static int enter_long_mode(const struct vcpu *vcpu, const struct boot_entry *entry,
                           struct error *err)
{
    struct kvm_sregs special;
    struct kvm_regs general = {.rip = entry->address.value,
                               .rsi = entry->argument.value,
                               .rsp = X86_BOOT_STACK,
                               .rflags = RFLAGS_FIXED};

    if (kvm_call(vcpu->fd, KVM_GET_SREGS, &special, err) < 0)
        return -1;
    special.cs = flat_segment(X86_CODE_SELECTOR, true);
    special.ds = special.es = special.fs = special.gs = special.ss =
        flat_segment(X86_DATA_SELECTOR, false);
    special.gdt = (struct kvm_dtable){X86_GDT, X86_GDT_BYTES - 1};
    special.idt = (struct kvm_dtable){0};
    special.cr0 = CR0_PROTECTED_PAGING;
    special.cr3 = X86_PAGE_TABLES;
    special.cr4 = CR4_PAE;
    special.efer = EFER_LONG_MODE;
    if (kvm_call(vcpu->fd, KVM_SET_SREGS, &special, err) < 0)
        return -1;
    return kvm_call(vcpu->fd, KVM_SET_REGS, &general, err);
}

int arch_prepare_boot(struct machine *machine, struct error *err)
{
    struct msr_list msrs;

    if (cpu_features_narrow(&machine->arch->cpu_model, machine->config->cpu, err) < 0)
        return -1;
    host_msrs_to_boot(&machine->arch->host, &machine->arch->cpu_model, &msrs);
    for_each_vcpu (vcpu, machine)
        if (x86_set_cpuid(vcpu, err) < 0 || kvm_call(vcpu->fd, KVM_SET_MSRS, &msrs, err) < 0)
            return -1;
    /* Asked now for snapshots, as the descriptor will be its thread's alone. */
    machine->arch->tsc_khz = (uint32_t)ioctl(machine->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
    return enter_long_mode(&machine->vcpus[0], &machine->entry, err);
}
