/*
 * A vCPU's own loop, and all that its exits reach: the bus, the platform's registers, the ports,
 * the I/O APIC and its routes. Each record is what one KVM_RUN gives. KVM is a stand-in, and
 * wherever the vCPU would wait, the control thread's part is played in its place.
 */
#include "base/wrap.h"
#include "boot/x86_64/layout.h"
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "fuzz/common/records.h"
#include "fuzz/host/fake_host.h"
#include "virtio/backend.h"
#include "vmm/arch/x86_64/x86.h"

#include <setjmp.h>

#define HEADER_BYTES 2
#define DEVICE_COUNT 2
#define PORT_RESET   0xcf9

const struct record_format record_format = {0, HEADER_BYTES, 1, 1, true};

static struct config config;
static struct machine machine;
static struct arch_machine arch;
static struct vcpu *const vcpu = machine.vcpus;
static struct {
    struct kvm_run run;
    uint8_t port_data[4096];
} shared;

static struct {
    const uint8_t *data;
    size_t left_bytes;
    bool always_busy, run_failed, ioctls_fail, answer_due;
    enum ending expected;
    struct ioapic_route routes[IOAPIC_PINS_MAX]; /* What KVM has. */
    jmp_buf end, save_asked;
} kvm;

static void take_routes(const struct kvm_irq_routing *table)
{
    memset(kvm.routes, 0, sizeof(kvm.routes));
    for (const struct kvm_irq_routing_entry *entry = table->entries;
         entry < table->entries + table->nr; entry++) {
        require(entry->gsi < arch.ioapic.pin_count && entry->type == KVM_IRQ_ROUTING_MSI &&
                    entry->u.msi.address_lo >> 20 == 0xfee && entry->u.msi.data < 0x200,
                "a route is not a plain message");
        kvm.routes[entry->gsi] = (struct ioapic_route){entry->u.msi.address_lo, entry->u.msi.data};
    }
}

static uint64_t input_address(unsigned kind)
{
    const uint64_t bases[] = {X86_IOAPIC, machine.layout.platform.value,
                              machine.layout.first_device.value, 0};
    uint64_t slot = kind == 2 ? input_choice(64) : 0;

    return bases[kind] + slot * DEVICE_STRIDE_BYTES + input_number();
}

static void exit_for_mmio(uint64_t address, bool is_write, uint64_t value, unsigned length)
{
    uint64_t offset = address - machine.layout.platform.value;
    uint8_t unset[sizeof(value)];

    shared.run.exit_reason = KVM_EXIT_MMIO;
    shared.run.mmio.phys_addr = address;
    shared.run.mmio.len = length;
    shared.run.mmio.is_write = is_write;
    memcpy(shared.run.mmio.data, is_write ? (void *)&value : unset, sizeof(value));
    kvm.answer_due = !is_write;
    if (is_write && offset == PLATFORM_POWER_OFF && (uint8_t)value == PLATFORM_POWER_OFF_VALUE)
        kvm.expected = ENDING_POWER_OFF;
    if (is_write && offset == PLATFORM_RESET && (uint8_t)value == PLATFORM_RESET_VALUE)
        kvm.expected = ENDING_REBOOT;
    if (is_write && offset == PLATFORM_PANIC && (uint8_t)value == PLATFORM_PANIC_VALUE)
        kvm.expected = ENDING_PANIC;
}

static void exit_for_any_mmio(void)
{
    uint64_t address = input_address(input_choice(4));
    bool is_write = input_choice(2);
    uint64_t value = input_number();

    exit_for_mmio(address, is_write, value, 1 + (3 + input_choice(8)) % 8);
}

static void exit_for_port(void)
{
    unsigned choice = input_choice(3), size = 1U << input_choice(3);
    bool is_write = input_choice(2);
    uint8_t value = shared.port_data[0] = input_byte();

    shared.run.exit_reason = KVM_EXIT_IO;
    shared.run.io.direction = is_write ? KVM_EXIT_IO_OUT : KVM_EXIT_IO_IN;
    shared.run.io.port = choice == 0 ? PORT_RESET : choice == 1 ? 0x3f8 : input_number();
    shared.run.io.size = size;
    shared.run.io.count = 1 + input_number() % (sizeof(shared.port_data) / size);
    shared.run.io.data_offset = offsetof(typeof(shared), port_data);
    if (is_write && size == 1 && shared.run.io.port == PORT_RESET && (value & ~8) == 6)
        kvm.expected = value == 6 ? ENDING_PANIC : ENDING_REBOOT;
}

static void exit_for_crash(void)
{
    static const uint32_t reasons[] = {KVM_EXIT_SHUTDOWN, KVM_EXIT_INTERNAL_ERROR,
                                       KVM_EXIT_FAIL_ENTRY, KVM_EXIT_HLT};

    shared.run.exit_reason = reasons[input_choice(ARRAY_SIZE(reasons))];
    shared.run.fail_entry.hardware_entry_failure_reason = input_number();
    kvm.ioctls_fail = input_choice(2);
    kvm.expected = ENDING_CRASH;
}

/* What the guest can reach must survive a snapshot. A changed one is refused, or safe. */
static void save_and_load(void)
{
    uint8_t saved[2 + sizeof(arch.ioapic.entries)];
    struct state saving = {saved, sizeof(saved)};
    struct ioapic loaded = arch.ioapic;
    struct error err;

    ioapic_state(&arch.ioapic, &saving);
    require(!saving.failure, "the I/O APIC cannot be saved");
    input_bend(saved, saving.position);
    struct state loading = {saved, saving.position, .loading = true};
    ioapic_state(&loaded, &loading);
    if (!loading.failure) {
        arch.ioapic = loaded;
        arch.changes++;
    }
    arch_serve_routes(&machine, &err);
}

/* Returns KVM_RUN's errno. */
static int interrupt_run(void)
{
    static const int errors[] = {EAGAIN, ENOMEM, EFAULT};
    unsigned action = input_choice(8), argument = input_byte();

    if (action == 0)
        vcpu_request_pause(vcpu);
    else if (action == 1)
        save_and_load();
    else if (action <= 3)
        machine.devices[argument % DEVICE_COUNT].virtio->interrupt_status = action == 2;
    else if (action == 4)
        config.early_console = argument % 2 == 0;
    if (action < 7)
        return EINTR;

    int error = errors[argument % ARRAY_SIZE(errors)];
    kvm.always_busy = argument == 252;
    kvm.run_failed = error == EFAULT;
    if (kvm.always_busy || kvm.run_failed)
        kvm.expected = kvm.always_busy ? ENDING_HOST_ERROR : ENDING_CRASH;
    return error;
}

static int run_guest(void)
{
    size_t length = record_bytes(kvm.data, kvm.left_bytes);

    if (kvm.always_busy)
        return EAGAIN;
    if (kvm.run_failed && shared.run.immediate_exit)
        return EINTR;
    require(kvm.expected == ENDING_NONE, "the guest runs on after its end");
    require_initialized(shared.run.mmio.data, kvm.answer_due ? shared.run.mmio.len : 0);
    kvm.answer_due = false;
    for (unsigned pin = 0; pin < arch.ioapic.pin_count; pin++)
        require(ioapic_same_route(kvm.routes[pin], ioapic_route(&arch.ioapic, pin)),
                "the guest runs on before its route is in place");
    if (length == 0)
        longjmp(kvm.end, 1);

    unsigned kind = kvm.data[0] % 16;
    input_start(kvm.data + HEADER_BYTES, length - HEADER_BYTES);
    kvm.data += length;
    kvm.left_bytes -= length;
    if (kind < 6)
        exit_for_mmio(X86_IOAPIC + (kind < 2 ? 0 : 0x10), kind < 5, input_number(), 4);
    else if (kind < 10)
        exit_for_any_mmio();
    else if (kind < 12)
        exit_for_port();
    else if (kind == 12)
        exit_for_crash();
    return kind > 12 ? interrupt_run() : 0;
}

static int kvm_ioctl(struct host_fd *fd, unsigned long request, void *argument)
{
    (void)fd;
    errno = request == KVM_RUN ? run_guest() : kvm.ioctls_fail ? EIO : 0;
    if (request == KVM_SET_GSI_ROUTING)
        take_routes(argument);
    else if (request == KVM_GET_REGS || request == KVM_GET_SREGS)
        memset(argument, 0xff, _IOC_SIZE(request));
    return errno ? -1 : 0;
}

WRAP(void, futex_wait, _Atomic uint32_t *word, uint32_t seen)
{
    struct error err;

    (void)seen;
    if (word == &arch.changes_routed) {
        arch_serve_routes(&machine, &err);
    } else if (word == &vcpu->done) {
        longjmp(kvm.save_asked, 1);
    } else if (machine.ending != ENDING_NONE && vcpu_settled(vcpu)) {
        longjmp(kvm.end, 1);
    } else if (input_choice(2)) {
        if (setjmp(kvm.save_asked) == 0)
            vcpu_save(vcpu, NULL);
    } else {
        vcpu_request_run(vcpu);
    }
}

WRAP(void, futex_wake_all, _Atomic uint32_t *word)
{
    (void)word;
}

WRAP(void, arch_vcpu_state, struct vcpu *saved, struct state *state)
{
    (void)saved, (void)state;
}

WRAP(void, kick_send, const struct kick *kick)
{
    (void)kick;
}

WRAP(int, write_full, int fd, const uint8_t *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        require(fd == STDERR_FILENO && config.early_console && text[i] < 0x7f &&
                    (text[i] >= ' ' || text[i] == '\n' || text[i] == '\t'),
                "the early console wrote what a terminal would act on");
    return 0;
}

static void do_nothing(struct virtio_device *device)
{
    (void)device;
}

static void build_machine(void)
{
    static const struct virtio_ops ops = {1, 1, .work = do_nothing, .destroy = do_nothing};
    struct host_fd *fd = host_open(HOST_PLAIN);
    struct error err;

    fd->ioctl = kvm_ioctl;
    memset(machine.devices, 0, sizeof(machine.devices));
    machine.config = &config;
    machine.arch = &arch;
    machine.ending = ENDING_NONE;
    machine.vm_fd = machine.host.control_fd = fd->number;
    machine.layout = (struct boot_machine){&machine.memory, 1, DEVICE_COUNT};
    boot_place_devices(&machine.layout);
    for (unsigned i = 0; i < DEVICE_COUNT; i++) {
        machine.devices[i].virtio = virtio_device_create(sizeof(struct virtio_device), &ops,
                                                         VIRTIO_ROLE_CONSOLE, &machine.host, &err);
        machine.devices[i].virtio->unthreaded = true;
    }
    arch = (struct arch_machine){.lock = PTHREAD_MUTEX_INITIALIZER};
    ioapic_init(&arch.ioapic, boot_pin_count(&machine.layout));
    *vcpu = (struct vcpu){&machine, 0, fd->number, &shared.run, .kick = KICK_CLOSED};
    config.early_console = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    kvm = (typeof(kvm)){data, size_bytes};
    input_start(NULL, 0);
    host_start();
    build_machine();
    if (setjmp(kvm.end) == 0)
        vcpu_run(vcpu);
    require(machine.ending == kvm.expected, "the guest's ending is not the one that it asked for");
    require((machine.ending == ENDING_CRASH || machine.ending == ENDING_HOST_ERROR) ==
                (vcpu->report[0] != '\0'),
            "a failure has no report");
    for_each_device (device, &machine)
        virtio_device_destroy(device->virtio);
    close(machine.vm_fd);
    host_finish();
    return 0;
}
