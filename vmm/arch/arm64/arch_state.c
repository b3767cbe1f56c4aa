/* The arm64 part of a snapshot. docs/snapshots.md lists the fields. */
#include "boot/arm64/layout.h"
#include "vmm/arch/arm64/arm64.h"

#include <elf.h>
#include <inttypes.h>
#include <stdio.h>

#define MIDR ARM64_SYS_REG(3, 0, 0, 0, 0)

const uint16_t arch_elf_machine = EM_AARCH64;

static const struct vcpu_part parts_after_registers[] = {VCPU_PART(MP_STATE),
                                                         VCPU_PART(VCPU_EVENTS)};

/* A guest's counter runs at the host's rate; nothing can scale it. */
static uint32_t counter_hz(void)
{
    uint64_t hz;

    __asm__("mrs %0, cntfrq_el0" : "=r"(hz));
    return (uint32_t)hz;
}

static void refuse_register(const struct vcpu *vcpu, uint64_t id, struct state *state)
{
    char *failure = vcpu->machine->arch->failure;

    if (id == MIDR)
        snprintf(failure, FAILURE_BYTES,
                 "it was taken on another CPU model; restore it on the one that it was taken on");
    else
        snprintf(failure, FAILURE_BYTES,
                 "KVM refuses a vCPU's register %#" PRIx64
                 ", so this host's CPU or kernel differs too much",
                 id);
    state_check(state, false, failure);
}

/* `id` is for saving. */
static void register_state(const struct vcpu *vcpu, uint64_t id, struct state *state)
{
    uint64_t value[2] = {0};

    state_u64(state, &id);
    size_t length = BIT((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
    if (!state_check(state, length <= sizeof(value), "a register has more than 128 bits"))
        return;
    if (!state->loading && arm64_get_register(vcpu, id, value) < 0)
        refuse_register(vcpu, id, state);
    state_bytes(state, value, length);
    if (!state->loading || state->failure)
        return;

    /* The vCPUs share the counters. The last one's values hold, which are the latest. */
    if (id == KVM_REG_ARM_TIMER_CNT || id == KVM_REG_ARM_PTIMER_CNT)
        value[0] += (uint64_t)((unsigned __int128)vcpu->machine->arch->clock_skip_ns *
                               counter_hz() / NS_PER_S);
    if (arm64_set_register(vcpu, id, value) < 0)
        refuse_register(vcpu, id, state);
}

/* Registers that only the restoring host has keep their values from the reset. */
void arch_vcpu_state(struct vcpu *vcpu, struct state *state)
{
    const struct register_list *registers = &vcpu->machine->arch->registers;
    uint32_t count = (uint32_t)registers->count;

    state_u32(state, &count);
    state_check(state, count <= REGISTERS_MAX, "too many registers");
    for (uint32_t i = 0; i < count && !state->failure; i++)
        register_state(vcpu, registers->ids[i], state);
    for (size_t i = 0; i < ARRAY_SIZE(parts_after_registers); i++)
        arch_vcpu_part_state(vcpu, &parts_after_registers[i], state);
}

/* KVM itself checks the CPU's features, as it is given the registers that list them. */
int arch_cpu_model_state(struct machine *machine, struct state *state, struct error *err)
{
    uint32_t hz = counter_hz();

    machine->arch->clock_skip_ns = arch_wall_time_state(machine, state);
    state_u32(state, &hz);
    if (!state->loading || state->failure)
        return 0;
    if (hz != counter_hz())
        return error_config(err,
                            "its counter runs at %u Hz and this host's at %u Hz; restore it on "
                            "the CPU model that it was taken on",
                            hz, counter_hz());
    return arm64_reset(machine, err);
}

/* A vCPU that has run was interrupted to pause it, so the sum of those signals tells runs apart. */
static void write_run_count(struct machine *machine)
{
    uint64_t *in_memory = guest_memory_at(&machine->memory, GPA(ARM64_RUN_COUNT), sizeof(uint64_t));
    uint64_t count = 0;

    for_each_vcpu (vcpu, machine)
        count += vcpu->exits[VCPU_EXIT_SIGNAL];
    if (*in_memory != count)
        guest_memory_mark_dirty(&machine->memory, in_memory, sizeof(count));
    *in_memory = count;
}

int arch_platform_state(struct machine *machine, struct state *state, struct error *err)
{
    (void)err;
    if (!state->loading)
        write_run_count(machine);
    gic_state(machine, state);
    gic_let_go(machine);
    return 0;
}

/* The generation ID is in the same block, and tells clones apart. */
bool arch_changing_address(const struct machine *machine, gpa_t *address)
{
    (void)machine;
    *address = GPA(ARM64_RUN_COUNT);
    return true;
}
