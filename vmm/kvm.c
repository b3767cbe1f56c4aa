#include "vmm/kvm.h"

#include "vmm/arch/arch.h"
#include "vmm/ram.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/virtio_mmio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define KVM_PATH "/dev/kvm"

/* KVM_PRE_FAULT_MEMORY, which the headers of Debian 12 lack. */
struct pre_fault {
    uint64_t address, size_bytes, flags, padding[5];
};
#define PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct pre_fault)

int kvm_call_named(int fd, unsigned long request, const char *name, uintptr_t argument,
                   struct error *err)
{
    int result = (int)TEMP_FAILURE_RETRY(ioctl(fd, request, argument));

    return result < 0 ? error_host(err, "%s failed: %m", name) : result;
}

int kvm_open(struct machine *machine, struct error *err)
{
    machine->kvm_fd = open(KVM_PATH, O_RDWR | O_CLOEXEC);
    if (machine->kvm_fd < 0 && (errno == EACCES || errno == EPERM))
        return error_host(err, "no permission to open " KVM_PATH "; join the group that owns it "
                               "(sudo usermod -aG kvm $USER) and log in again");
    if (machine->kvm_fd < 0)
        return error_host(err, "cannot open " KVM_PATH ": %m; turn virtualization on in the "
                               "firmware, load the kvm module, and pass the device to a container");
    if (ioctl(machine->kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return error_host(err, KVM_PATH " is not a KVM device; load the kvm module");
    return 0;
}

static int add_memory_slots(const struct machine *machine, struct error *err)
{
    const struct guest_memory *memory = &machine->memory;

    for (unsigned i = 0; i < memory->region_count; i++) {
        struct kvm_userspace_memory_region slot = {
            .slot = i,
            .flags = memory->dirty ? KVM_MEM_LOG_DIRTY_PAGES : 0,
            .guest_phys_addr = memory->regions[i].base.value,
            .memory_size = memory->regions[i].size_bytes,
            .userspace_addr = (uintptr_t)memory->host + memory->regions[i].host_offset,
        };

        if (ioctl(machine->vm_fd, KVM_SET_USER_MEMORY_REGION, &slot) < 0)
            return error_host(err, "KVM refuses %" PRIu64 " MiB of memory: %m; give the guest less",
                              memory->size_bytes / MIB);
    }
    return 0;
}

static int create_vcpus(struct machine *machine, struct error *err)
{
    int run_bytes = kvm_call(machine->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0, err);

    if (run_bytes < 0)
        return -1;
    for_each_vcpu (vcpu, machine) {
        vcpu->machine = machine;
        vcpu->index = (unsigned)(vcpu - machine->vcpus);
        vcpu->kick = KICK_CLOSED;
        vcpu->fd = kvm_call(machine->vm_fd, KVM_CREATE_VCPU, vcpu->index, err);
        if (vcpu->fd < 0 || kick_open(&vcpu->kick, err) < 0)
            return -1;

        void *run = mmap(NULL, (size_t)run_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
        if (run == MAP_FAILED)
            return error_host(err, "cannot map vCPU %u: %m", vcpu->index);
        vcpu->run = run;
        vcpu->run_bytes = (size_t)run_bytes;
    }
    return 0;
}

int kvm_create_vm(struct machine *machine, struct error *err)
{
    machine->vm_fd = kvm_call(machine->kvm_fd, KVM_CREATE_VM, arch_vm_type(machine), err);
    if (machine->vm_fd < 0 || add_memory_slots(machine, err) < 0 || arch_create(machine, err) < 0)
        return -1;
    return create_vcpus(machine, err);
}

int kvm_connect_devices(struct machine *machine, struct error *err)
{
    for (unsigned i = 0; i < machine->layout.device_count; i++) {
        const struct virtio_device *device = machine->devices[i].virtio;
        struct kvm_irqfd interrupt = {.fd = (uint32_t)virtio_device_irq_fd(device),
                                      .gsi = machine->layout.first_device_pin + i};
        /* A length of 0 matches any write, and spares KVM decoding the instruction. */
        struct kvm_ioeventfd kick = {.addr = boot_device_address(&machine->layout, i).value +
                                             VIRTIO_MMIO_QUEUE_NOTIFY,
                                     .fd = virtio_device_wake_fd(device)};

        if (kvm_call(machine->vm_fd, KVM_IRQFD, &interrupt, err) < 0 ||
            kvm_call(machine->vm_fd, KVM_IOEVENTFD, &kick, err) < 0)
            return -1;
    }
    close_fd(&machine->kvm_fd);
    return 0;
}

void kvm_destroy_vm(struct machine *machine)
{
    for_each_vcpu (vcpu, machine) {
        if (vcpu->run)
            munmap(vcpu->run, vcpu->run_bytes);
        if (vcpu->machine) {
            close_fd(&vcpu->fd);
            kick_close(&vcpu->kick);
        }
    }
    arch_destroy(machine);
    close_fd(&machine->vm_fd);
    close_fd(&machine->kvm_fd);
}

void kvm_map_ahead(const struct machine *machine, uint64_t offset, uint64_t length)
{
    for (unsigned i = 0; i < machine->memory.region_count; i++) {
        const struct guest_region *region = &machine->memory.regions[i];
        uint64_t within = offset - region->host_offset;

        if (range_fits(within, length, region->size_bytes))
            ioctl(machine->vcpus[0].fd, PRE_FAULT_MEMORY,
                  &(struct pre_fault){region->base.value + within, length});
    }
}

int kvm_collect_dirty_pages(struct machine *machine, uint64_t *scratch, struct error *err)
{
    const struct guest_memory *memory = &machine->memory;

    for (unsigned i = 0; i < memory->region_count; i++) {
        struct kvm_dirty_log log = {.slot = i, .dirty_bitmap = scratch};
        /* Only the last region can end inside a word. */
        _Atomic uint64_t *dirty =
            memory->dirty + ram_bitmap_words(memory, memory->regions[i].host_offset);

        if (kvm_call(machine->vm_fd, KVM_GET_DIRTY_LOG, &log, err) < 0)
            return -1;
        for (uint64_t word = 0; word < ram_bitmap_words(memory, memory->regions[i].size_bytes);
             word++)
            if (scratch[word])
                dirty[word] |= scratch[word];
    }
    return 0;
}
