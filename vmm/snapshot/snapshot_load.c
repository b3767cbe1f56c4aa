#include "vmm/arch/arch.h"
#include "vmm/snapshot/body.h"
#include "vmm/snapshot/memory.h"
#include "vmm/snapshot/publish.h"
#include "vmm/snapshot/snapshot.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

/* Two files cannot be renamed at once. After a crash between the renames, the state is staged. */
static bool take_staged_state(struct saved_guest *saved, const char *memory_path)
{
    char path[PATH_MAX + sizeof(PUBLISH_SUFFIX)];
    struct snapshot_file staged;
    struct error unused;

    snprintf(path, sizeof(path), "%s" PUBLISH_SUFFIX, saved->path);
    if (snapshot_file_read(&staged, path, &unused) < 0)
        return false;
    if (snapshot_check_memory(&staged.header, saved->memory_fd, memory_path, &unused) < 0) {
        free(staged.body.data);
        return false;
    }
    log_warning("a crash interrupted the last snapshot at its very end; using %s", path);
    rename(path, saved->path); /* Where it may: the next snapshot clears that name first. */
    free(saved->file.body.data);
    saved->file = staged;
    return true;
}

static int load_outline(struct saved_guest *saved, struct config *config, struct error *err)
{
    struct snapshot_outline outline = {0};
    struct state *body = &saved->file.body;

    snapshot_outline_state(&outline, body);
    if (body->failure)
        return error_config(err, "%s", body->failure);
    if (config_load_machine(config, outline.json, outline.json_bytes, err) < 0)
        return -1;
    if (config->memory_bytes != saved->file.header.memory_bytes)
        return error_config(err, "its header and its configuration differ on the size of memory");
    saved->has_power_button = outline.has_power_button;
    return 0;
}

static int open_memory(struct saved_guest *saved, const char *memory_path, struct error *err)
{
    saved->memory_fd = open(memory_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (saved->memory_fd < 0)
        return error_config(
            err, "cannot open memory file %s: %m; check the path and its permissions", memory_path);
    /* Keeps other monitors from writing it in place. Where there are no locks, they never do. */
    if (flock(saved->memory_fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_config(err, "memory file %s is being written; wait until that is done",
                            memory_path);
    if (snapshot_check_memory(&saved->file.header, saved->memory_fd, memory_path, err) == 0)
        return 0;
    return take_staged_state(saved, memory_path) ? 0 : -1;
}

int snapshot_open(struct saved_guest *saved, struct config *config, struct error *err)
{
    saved->path = config->restore.state_path;
    if (snapshot_file_read(&saved->file, saved->path, err) < 0 ||
        (!config->restore.has_handler && open_memory(saved, config->restore.memory_path, err) < 0))
        return -1;
    return load_outline(saved, config, err) < 0 ? error_prefix(err, "snapshot %s", saved->path) : 0;
}

static bool is_served(const struct guest_memory *memory, struct snapshot_witness witness)
{
    return witness.offset == SNAPSHOT_NO_WITNESS ||
           (witness.offset < memory->size_bytes &&
            memory_witness(memory, witness.offset).crc == witness.crc);
}

int snapshot_restore(struct saved_guest *saved, struct machine *machine, struct error *err)
{
    const struct snapshot_header *header = &saved->file.header;

    if (machine->config->restore.has_handler && !(is_served(&machine->memory, header->latest) &&
                                                  is_served(&machine->memory, header->inherited)))
        return error_config(err,
                            "the page fault handler serves the memory of another snapshot than %s; "
                            "give it the file that was written with that, with every diff merged",
                            saved->path);
    machine->entry.has_power_button = saved->has_power_button;
    if (snapshot_machine_state(machine, &saved->file.body, err) < 0 ||
        machine_new_generation(machine, err) < 0)
        return error_prefix(err, "snapshot %s", saved->path);
    arch_raise_interrupt(machine, machine->layout.generation_id_pin);
    return 0;
}

void snapshot_close(struct saved_guest *saved)
{
    free(saved->file.body.data);
    close_fd(&saved->memory_fd);
}
