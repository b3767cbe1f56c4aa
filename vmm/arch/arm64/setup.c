/* The VM and its vCPUs, and their state at boot. */
#include "base/log.h"
#include "boot/arm64/layout.h"
#include "vmm/arch/arm64/arm64.h"
#include "vmm/kvm.h"

#include <sys/ioctl.h>

#define USUAL_ADDRESS_BITS 40

/* The type is the width of guest addresses. Each 9 bits more can cost a level of page tables. */
unsigned long arch_vm_type(const struct machine *machine)
{
    int host_bits = ioctl(machine->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
    unsigned bits = USUAL_ADDRESS_BITS;

    while (BIT(bits) < ARM64_RAM + machine->memory.size_bytes)
        bits++;
    return host_bits > 0 ? KVM_VM_TYPE_ARM_IPA_SIZE(min_u64(bits, (uint64_t)host_bits)) : 0;
}

int arch_create(struct machine *machine, struct error *err)
{
    if (machine->config->cpu != CONFIG_CPU_HOST)
        return error_config(err, "the CPU %s is for x86-64, and this host is arm64; leave it out",
                            config_cpu_name(machine->config->cpu));
    if (machine->config->smt)
        log_warning("smt has no effect: an arm64 guest's cores have one thread each");
    machine->arch = calloc(1, sizeof(*machine->arch));
    if (!machine->arch)
        return error_host(err, "out of memory");
    machine->arch->gic_fd = -1;

    /* So that a crash can name an access that KVM cannot decode. Else KVM_RUN just fails. */
    ioctl(machine->vm_fd, KVM_ENABLE_CAP, &(struct kvm_enable_cap){KVM_CAP_ARM_NISV_TO_USER});
    return gic_create(machine, err);
}

void arch_destroy(struct machine *machine)
{
    if (machine->arch)
        close_fd(&machine->arch->gic_fd);
    free(machine->arch);
}

int arm64_get_register(const struct vcpu *vcpu, uint64_t id, void *value)
{
    return ioctl(vcpu->fd, KVM_GET_ONE_REG, &(struct kvm_one_reg){id, (uintptr_t)value});
}

int arm64_set_register(const struct vcpu *vcpu, uint64_t id, const void *value)
{
    return ioctl(vcpu->fd, KVM_SET_ONE_REG, &(struct kvm_one_reg){id, (uintptr_t)value});
}

/* No PMU, SVE or pointer authentication: less of the host kernel for the guest to reach. */
int arm64_reset(struct machine *machine, struct error *err)
{
    struct register_list *registers = &machine->arch->registers;
    struct kvm_vcpu_init init;

    if (kvm_call(machine->vm_fd, KVM_ARM_PREFERRED_TARGET, &init, err) < 0)
        return -1;
    for_each_vcpu (vcpu, machine) {
        init.features[0] =
            BIT(KVM_ARM_VCPU_PSCI_0_2) | (vcpu->index > 0 ? BIT(KVM_ARM_VCPU_POWER_OFF) : 0);
        if (kvm_call(vcpu->fd, KVM_ARM_VCPU_INIT, &init, err) < 0)
            return -1;
    }
    if (gic_complete(machine, err) < 0)
        return -1;
    if (!machine->config->api_socket)
        return 0;
    registers->count = REGISTERS_MAX;
    return kvm_call(machine->vcpus[0].fd, KVM_GET_REG_LIST, registers, err);
}

/* A reset leaves the rest as Linux wants it: at EL1, with interrupts masked and the MMU off. */
int arch_prepare_boot(struct machine *machine, struct error *err)
{
    const struct vcpu *first = &machine->vcpus[0];

    if (arm64_reset(machine, err) < 0)
        return -1;
    if (arm64_set_register(first, CORE_REGISTER(regs.pc), &machine->entry.address) < 0 ||
        arm64_set_register(first, CORE_REGISTER(regs.regs[0]), &machine->entry.argument) < 0)
        return error_host(err, "cannot point the first vCPU at the kernel: %m");
    gic_let_go(machine);
    return 0;
}
