#include "vmm/arch/common.h"

#include "base/io.h"

#include <assert.h>
#include <sys/ioctl.h>

#define PART_MAX_BYTES 4096

/* It shares stderr with the log, so nothing passes that a terminal would act on. */
void arch_early_console_write(const struct machine *machine, uint8_t byte)
{
    if (machine->config->early_console &&
        (byte == '\n' || byte == '\t' || (byte >= ' ' && byte <= '~')))
        write_full(STDERR_FILENO, &byte, 1);
}

void arch_vcpu_part_state(const struct vcpu *vcpu, const struct vcpu_part *part,
                          struct state *state)
{
    _Alignas(8) uint8_t bytes[PART_MAX_BYTES] = {0};

    assert(_IOC_SIZE(part->get) <= sizeof(bytes));
    if (!state->loading)
        state_check(state, ioctl(vcpu->fd, part->get, bytes) == 0, part->failure);
    state_bytes(state, bytes, _IOC_SIZE(part->get));
    if (state->loading && !state->failure)
        state_check(state, ioctl(vcpu->fd, part->set, bytes) == 0, part->failure);
}

uint64_t arch_wall_time_state(const struct machine *machine, struct state *state)
{
    uint64_t now_ns = clock_ns(CLOCK_REALTIME);
    uint64_t taken_ns = now_ns;

    state_u64(state, &taken_ns);
    return machine->config->restore.clock_realtime && now_ns > taken_ns ? now_ns - taken_ns : 0;
}
