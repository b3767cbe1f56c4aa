/*
 * The interrupt controller, a GICv3 without an ITS, which is all in KVM. Linux's
 * Documentation/virt/kvm/devices/arm-vgic-v3.rst has the interface, and Arm's IHI 0069 the
 * registers.
 */
#include "boot/arm64/layout.h"
#include "vmm/arch/arm64/arm64.h"
#include "vmm/kvm.h"

#include <sys/ioctl.h>

#define PRIVATE_INTERRUPTS 32 /* Each vCPU's own. The pins follow them. */

#define GICD_CTLR    0x0000
#define GICD_IIDR    0x0008
#define GICD_IROUTER 0x6000
#define GICR_SGI     0x10000 /* The frame that has a redistributor's banks. */
#define ISENABLER    0x100
#define ICENABLER    0x180

#define ICC(crn, crm, op2) (3U << 14 | (crn) << 7 | (crm) << 3 | (op2))
#define ICC_CTLR           ICC(12, 12, 4)
#define ICC_AP0R(n)        ICC(12, 8, 4 + (n))
#define ICC_AP1R(n)        ICC(12, 9, (n))

/* Registers with so many bits for each interrupt, in the order of restore. */
static const struct bank {
    uint32_t offset, bits;
} banks[] = {
    {0x080, 1},     /* Group */
    {0xc00, 2},     /* Edge or level, on which the meaning of "pending" depends */
    {0x400, 8},     /* Priority */
    {ISENABLER, 1}, /* Enabled */
    {0x200, 1},     /* Pending */
    {0x300, 1},     /* Active */
};

static const uint32_t cpu_registers[] = {
    ICC(12, 12, 5), /* SRE */
    ICC(4, 6, 0),   /* PMR */
    ICC(12, 8, 3),  /* BPR0 */
    ICC(12, 12, 3), /* BPR1 */
    ICC(12, 12, 6), /* IGRPEN0 */
    ICC(12, 12, 7), /* IGRPEN1 */
};

/* The distributor, or one vCPU's redistributor. */
struct gic_frame {
    int fd;
    uint32_t group;
    uint64_t vcpu; /* Its affinity, where an attribute has it. */
    uint32_t banks_offset, first_interrupt, end_interrupt;
    struct state *state;
};

static int access_attribute(int fd, unsigned long request, uint32_t group, uint64_t attribute,
                            void *value)
{
    return ioctl(fd, request, &(struct kvm_device_attr){0, group, attribute, (uintptr_t)value});
}

static uint32_t interrupt_count(const struct machine *machine)
{
    return PRIVATE_INTERRUPTS + (uint32_t)align_up(boot_pin_count(&machine->layout), 32);
}

int gic_create(struct machine *machine, struct error *err)
{
    struct kvm_create_device device = {.type = KVM_DEV_TYPE_ARM_VGIC_V3};

    if (ioctl(machine->vm_fd, KVM_CREATE_DEVICE, &device) < 0)
        return error_host(err, "KVM cannot make a GICv3 interrupt controller: %m; Thimble does not "
                               "run on a host with a GICv2, such as a Raspberry Pi");
    machine->arch->gic_fd = (int)device.fd;
    return 0;
}

int gic_complete(const struct machine *machine, struct error *err)
{
    const struct {
        uint32_t group, attribute;
        void *value;
    } steps[] = {
        {KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, &(uint64_t){ARM64_GIC_DISTRIBUTOR}},
        {KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST,
         &(uint64_t){ARM64_GIC_REDISTRIBUTORS}},
        {KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &(uint32_t){interrupt_count(machine)}},
        {KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        if (access_attribute(machine->arch->gic_fd, KVM_SET_DEVICE_ATTR, steps[i].group,
                             steps[i].attribute, steps[i].value) < 0)
            return error_host(err, "KVM cannot set up the interrupt controller: %m");
    return 0;
}

void gic_let_go(struct machine *machine)
{
    if (!machine->config->api_socket)
        close_fd(&machine->arch->gic_fd);
}

/* KVM has a fixed route for every pin. */
int arch_serve_routes(struct machine *machine, struct error *err)
{
    (void)machine, (void)err;
    return 0;
}

/* An edge has no level to lower again. */
void arch_raise_interrupt(struct machine *machine, unsigned pin)
{
    uint32_t line = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (PRIVATE_INTERRUPTS + pin);

    ioctl(machine->vm_fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = line, .level = 1});
}

static void transfer(const struct gic_frame *frame, uint32_t group, uint32_t offset,
                     uint64_t *value)
{
    unsigned long request = frame->state->loading ? KVM_SET_DEVICE_ATTR : KVM_GET_DEVICE_ATTR;

    if (!frame->state->failure)
        state_check(frame->state,
                    access_attribute(frame->fd, request, group, frame->vcpu | offset, value) == 0,
                    "KVM refuses a register of the interrupt controller, so this host's differs");
}

/* Only a vCPU's system registers have 64 bits. */
static uint64_t register_state(const struct gic_frame *frame, uint32_t group, uint32_t offset)
{
    uint64_t value = 0;

    if (!frame->state->loading)
        transfer(frame, group, offset, &value);
    state_bytes(frame->state, &value, group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS ? 8 : 4);
    if (frame->state->loading)
        transfer(frame, group, offset, &value);
    return value;
}

static void interrupts_state(const struct gic_frame *frame)
{
    /* Writing "enabled" only ever sets bits, and some private interrupts start out enabled. */
    if (frame->state->loading && frame->first_interrupt == 0)
        transfer(frame, frame->group, frame->banks_offset + ICENABLER, &(uint64_t){UINT32_MAX});
    for (const struct bank *bank = banks; bank < banks + ARRAY_SIZE(banks); bank++)
        for (uint32_t at = frame->first_interrupt; at < frame->end_interrupt; at += 32 / bank->bits)
            register_state(frame, frame->group,
                           frame->banks_offset + bank->offset + at * bank->bits / 8);
    for (uint32_t at = frame->first_interrupt; at < frame->end_interrupt; at += 32)
        register_state(frame, KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO, at);
}

static void cpu_interface_state(const struct gic_frame *frame)
{
    uint32_t group = KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS;
    uint64_t priority_bits = (register_state(frame, group, ICC_CTLR) >> 8 & 7) + 1;

    for (size_t i = 0; i < ARRAY_SIZE(cpu_registers); i++)
        register_state(frame, group, cpu_registers[i]);
    /* A bit for each priority that can be active, of which there are 128 at most. */
    for (uint32_t i = 0; i * 32 < BIT(min_u64(priority_bits, 7)); i++) {
        register_state(frame, group, ICC_AP0R(i));
        register_state(frame, group, ICC_AP1R(i));
    }
}

void gic_state(const struct machine *machine, struct state *state)
{
    struct gic_frame frame = {.fd = machine->arch->gic_fd,
                              .group = KVM_DEV_ARM_VGIC_GRP_DIST_REGS,
                              .first_interrupt = PRIVATE_INTERRUPTS,
                              .end_interrupt = interrupt_count(machine),
                              .state = state};

    /* First, as it tells KVM which of its revisions the others come from. */
    register_state(&frame, frame.group, GICD_IIDR);
    register_state(&frame, frame.group, GICD_CTLR);
    /* The upper half of a route is always zero. */
    for (uint32_t at = frame.first_interrupt; at < frame.end_interrupt; at++)
        register_state(&frame, frame.group, GICD_IROUTER + at * 8);
    interrupts_state(&frame);

    frame = (struct gic_frame){.fd = frame.fd,
                               .group = KVM_DEV_ARM_VGIC_GRP_REDIST_REGS,
                               .banks_offset = GICR_SGI,
                               .end_interrupt = PRIVATE_INTERRUPTS,
                               .state = state};
    for (unsigned i = 0; i < machine->layout.cpu_count; i++) {
        frame.vcpu = (uint64_t)arm64_affinity(i) << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT;
        interrupts_state(&frame);
        cpu_interface_state(&frame);
    }
}
