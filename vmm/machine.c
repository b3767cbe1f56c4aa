#include "vmm/machine.h"

#include "base/default_kernel.h"
#include "base/random.h"
#include "vmm/kvm.h"
#include "vmm/ram.h"

#include <fcntl.h>
#include <stdio.h>

#define ROOT_TEXT_BYTES (sizeof("PARTUUID=") + CONFIG_ID_BYTES)

_Static_assert(DEVICE_WINDOW_BYTES == VIRTIO_MMIO_WINDOW_BYTES, "the tables describe the window");

static int add_device(struct machine *machine, struct machine_device device)
{
    if (!device.virtio)
        return -1;
    machine->devices[machine->layout.device_count++] = device;
    return 0;
}

static int create_devices(struct machine *machine, struct console_stdio *stdio, struct error *err)
{
    const struct config *config = machine->config;
    const struct virtio_host *host = &machine->host;

    for (unsigned i = 0; i < config->drive_count; i++) {
        const struct drive_config *drive = &config->drives[i];
        struct virtio_device *disk = block_create(&drive->block, config->api_socket, host, err);

        if (add_device(machine, (struct machine_device){disk, "block", drive->id, i}) < 0)
            return -1;
    }
    for (unsigned i = 0; i < config->interface_count; i++) {
        const struct interface_config *interface = &config->interfaces[i];
        struct virtio_device *net = net_create(&interface->net, host, err);

        if (add_device(machine, (struct machine_device){net, "net", interface->id, i}) < 0)
            return -1;
    }

    /* Firecracker leaves the socket behind, and some of its clients fail if they cannot remove it.
     */
    const char *vsock_socket = config->as_firecracker ? NULL : config->vsock.path;
    if (config->has_vsock &&
        add_device(machine, (struct machine_device){vsock_create(&config->vsock, host, err),
                                                    "vsock", "vsock", 0, vsock_socket}) < 0)
        return -1;
    if (config->console.backend == CONSOLE_OFF)
        return 0;

    const char *socket = config->console.backend == CONSOLE_SOCKET ? config->console.path : NULL;
    machine->console = console_create(&config->console, stdio, host, err);
    stdio->input_fd = stdio->output_fd = -1;
    return add_device(machine,
                      (struct machine_device){machine->console, "console", "console", 0, socket});
}

struct machine *machine_create(const struct config *config, int memory_fd,
                               struct console_stdio *stdio, int control_fd, struct error *err)
{
    struct machine *machine = calloc(1, sizeof(*machine));

    if (!machine) {
        close_fd(&memory_fd);
        error_host(err, "out of memory");
        return NULL;
    }
    machine->config = config;
    machine->memory_fd = memory_fd;
    machine->kvm_fd = machine->vm_fd = -1;
    machine->host = (struct virtio_host){&machine->memory, control_fd};
    machine->layout = (struct boot_machine){&machine->memory, config->vcpu_count};
    boot_place_devices(&machine->layout);

    if (ram_create(&machine->memory, config, memory_fd, err) < 0 ||
        create_devices(machine, stdio, err) < 0) {
        machine_destroy(machine);
        return NULL;
    }
    return machine;
}

int machine_new_generation(struct machine *machine, struct error *err)
{
    void *id =
        guest_memory_at(&machine->memory, machine->layout.generation_id, GENERATION_ID_BYTES);

    if (!id)
        return error_config(err, "the guest's memory is too small to hold its generation ID");
    guest_memory_mark_dirty(&machine->memory, id, GENERATION_ID_BYTES);
    return random_bytes(id, GENERATION_ID_BYTES, err);
}

/* The first disk is the root if it is marked so, or if nothing else can be. */
static void choose_root(const struct config *config, char *text, struct cmdline_request *cmdline)
{
    const struct drive_config *first = &config->drives[0];

    if (config->drive_count == 0 || (!first->is_root && config->initrd_path[0]))
        return;
    snprintf(text, ROOT_TEXT_BYTES, "PARTUUID=%s", first->partuuid);
    cmdline->root = first->partuuid[0] ? text : "/dev/vda";
    cmdline->root_read_only = first->block.read_only;
}

static int find_default_kernel(char path[PATH_MAX], struct error *err)
{
    char program[PATH_MAX] = "";

    return default_kernel_find(readlink("/proc/self/exe", program, PATH_MAX - 1) < 0 ? "" : program,
                               path, err);
}

int machine_open_kernel(const struct machine *machine, struct kernel_source *source,
                        struct error *err)
{
    const struct config *config = machine->config;

    source->request.kernel_path =
        config->kernel_path[0] ? config->kernel_path : source->default_path;
    source->request.initrd_path = config->initrd_path[0] ? config->initrd_path : NULL;
    if (!config->kernel_path[0] && find_default_kernel(source->default_path, err) < 0)
        return -1;
    return boot_open_files(&source->request, err);
}

int machine_load_kernel(struct machine *machine, const struct kernel_source *source,
                        struct error *err)
{
    static const enum boot_tables tables[] = {[CONFIG_TABLES_AUTO] = BOOT_TABLES_AUTO,
                                              [CONFIG_TABLES_DT] = BOOT_TABLES_DT,
                                              [CONFIG_TABLES_ACPI] = BOOT_TABLES_ACPI};
    const struct config *config = machine->config;
    struct boot_request request = source->request;
    char root[ROOT_TEXT_BYTES];

    request.cmdline =
        (struct cmdline_request){config->cmdline, machine->console != NULL, config->early_console};
    request.tables = tables[config->tables];
    choose_root(config, root, &request.cmdline);
    if (random_bytes(request.seed, sizeof(request.seed), err) < 0 ||
        boot_load(&machine->layout, &request, &machine->entry, err) < 0)
        return -1;
    return machine_new_generation(machine, err);
}

int machine_check_flush(const struct machine *machine, struct error *err)
{
    for_each_device (device, machine) {
        /* A console's reader may be as slow as it likes; only a disk that is still busy has failed.
         */
        if (!virtio_device_settled(device->virtio) && device->virtio == machine->console)
            continue;
        errno = virtio_device_settled(device->virtio) ? virtio_device_flush_error(device->virtio)
                                                      : ETIMEDOUT;
        if (errno)
            return error_host(err, "cannot flush %s %s: %m; check the storage under it",
                              device->kind, device->id);
    }
    return 0;
}

void machine_unlink_sockets(const struct machine *machine)
{
    for_each_device (device, machine)
        if (device->socket)
            unlinkat(AT_FDCWD, device->socket, 0);
}

void machine_destroy(struct machine *machine)
{
    machine_unlink_sockets(machine);
    kvm_destroy_vm(machine);
    for_each_device (device, machine)
        virtio_device_destroy(device->virtio);
    ram_destroy(&machine->memory);
    close_fd(&machine->memory_fd);
    free(machine);
}
