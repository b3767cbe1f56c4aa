/* Joins the I/O APIC, which vCPUs program, to KVM's routes, which only the control thread sets. */
#include "base/sync.h"
#include "boot/x86_64/layout.h"
#include "vmm/arch/x86_64/x86.h"
#include "vmm/kvm.h"

#include <string.h>
#include <sys/ioctl.h>

/* As struct kvm_irq_routing, with room. */
struct routing_table {
    uint32_t count, flags;
    struct kvm_irq_routing_entry entries[IOAPIC_PINS_MAX];
};

/* The guest's write returns only once its route is in place. */
static void wait_until_routed(struct machine *machine, uint32_t change)
{
    event_signal(machine->host.control_fd);
    for (uint32_t routed; (int32_t)(change - (routed = machine->arch->changes_routed)) > 0;)
        futex_wait(&machine->arch->changes_routed, routed);
}

void arch_mmio_access(struct machine *machine, gpa_t address, bool is_write, uint8_t *data,
                      size_t length)
{
    struct arch_machine *arch = machine->arch;
    uint64_t offset = address.value - X86_IOAPIC;
    uint32_t value;

    if (offset >= X86_APIC_BYTES || length != sizeof(value))
        return;
    memcpy(&value, data, sizeof(value));

    pthread_mutex_lock(&arch->lock);
    bool changed = is_write && ioapic_write(&arch->ioapic, offset, value);
    uint32_t change = atomic_fetch_add(&arch->changes, changed) + changed;
    if (!is_write)
        value = ioapic_read(&arch->ioapic, offset);
    pthread_mutex_unlock(&arch->lock);

    memcpy(data, &value, sizeof(value));
    if (changed)
        wait_until_routed(machine, change);
}

void arch_raise_interrupt(struct machine *machine, unsigned pin)
{
    /* A message has no level to lower again. With no route, it is lost, as on a masked pin. */
    ioctl(machine->vm_fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = pin, .level = 1});
}

/* Brings arch->routes up to date. Returns a bit for each pin that changed. */
static uint64_t read_routes(struct arch_machine *arch, uint32_t *changes)
{
    uint64_t changed_pins = 0;

    pthread_mutex_lock(&arch->lock);
    *changes = arch->changes;
    for (unsigned pin = 0; pin < arch->ioapic.pin_count; pin++) {
        struct ioapic_route route = ioapic_route(&arch->ioapic, pin);

        if (!ioapic_same_route(route, arch->routes[pin]))
            changed_pins |= BIT(pin);
        arch->routes[pin] = route;
    }
    pthread_mutex_unlock(&arch->lock);
    return changed_pins;
}

int arch_serve_routes(struct machine *machine, struct error *err)
{
    struct arch_machine *arch = machine->arch;
    uint32_t changes;

    if (arch->changes == arch->changes_routed)
        return 0;

    uint64_t changed_pins = read_routes(arch, &changes);
    struct routing_table table = {0};
    for (unsigned pin = 0; pin < arch->ioapic.pin_count; pin++)
        if (arch->routes[pin].address)
            table.entries[table.count++] = (struct kvm_irq_routing_entry){
                .gsi = pin,
                .type = KVM_IRQ_ROUTING_MSI,
                .u.msi = {.address_lo = arch->routes[pin].address, .data = arch->routes[pin].data},
            };
    int result = kvm_call(machine->vm_fd, KVM_SET_GSI_ROUTING, &table, err);

    /* An irqfd with no route swallows its event. */
    for (unsigned i = 0; i < machine->layout.device_count; i++) {
        unsigned pin = machine->layout.first_device_pin + i;

        if (changed_pins & BIT(pin) && virtio_device_interrupt_pending(machine->devices[i].virtio))
            arch_raise_interrupt(machine, pin);
    }
    arch->changes_routed = changes;
    futex_wake_all(&arch->changes_routed);
    return result;
}
