#include "vmm/snapshot/body.h"

#include "vmm/arch/arch.h"

void snapshot_outline_state(struct snapshot_outline *outline, struct state *state)
{
    uint16_t architecture = arch_elf_machine;

    state_u16(state, &architecture);
    state_check(state, architecture == arch_elf_machine,
                "it was taken on another architecture; an x86-64 and an arm64 host cannot restore "
                "each other's snapshots");
    state_bool(state, &outline->has_power_button);
    state_u32(state, &outline->json_bytes);
    if (!state->loading) {
        state_bytes(state, (char *)outline->json, outline->json_bytes);
    } else if (state_check(state,
                           range_fits(state->position, outline->json_bytes, state->size_bytes),
                           "it ends in the middle of its configuration")) {
        outline->json = (const char *)state->data + state->position;
        state->position += outline->json_bytes;
    }
}

/* Devices come before the local APICs, so that no interrupt falls between the two. */
int snapshot_machine_state(struct machine *machine, struct state *state, struct error *err)
{
    if (arch_cpu_model_state(machine, state, err) < 0)
        return -1;
    for_each_device (device, machine) {
        if (state->failure)
            break;
        virtio_device_state(device->virtio, state);
        if (state->failure)
            return error_config(err, "%s %s: %s", device->kind, device->id, state->failure);
    }
    for_each_vcpu (vcpu, machine) {
        if (state->loading)
            arch_vcpu_state(vcpu, state);
        else
            vcpu_save(vcpu, state);
    }
    if (arch_platform_state(machine, state, err) < 0)
        return -1;
    state_check(state, !state->loading || state->position == state->size_bytes,
                "it goes on after its last field");
    return state->failure ? error_config(err, "%s", state->failure) : 0;
}
