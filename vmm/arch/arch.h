/* All that the monitor needs from an architecture. */
#pragma once

#include "vmm/machine.h"

/* The architecture's number in ELF, by which a snapshot names it. */
extern const uint16_t arch_elf_machine;

/* Set-up. The argument of KVM_CREATE_VM. */
unsigned long arch_vm_type(const struct machine *machine);
/* It comes between the memory slots and the vCPUs. arch_destroy() may be called in any case. */
int arch_create(struct machine *machine, struct error *err);
void arch_destroy(struct machine *machine);
/* Gives every vCPU its identity, and points the first at machine->entry. */
int arch_prepare_boot(struct machine *machine, struct error *err);

/* vCPU threads. */

/* For an address that the bus does not know. A read's `data` is all ones already. */
void arch_mmio_access(struct machine *machine, gpa_t address, bool is_write, uint8_t *data,
                      size_t length);
/* For any exit but MMIO. Says in the vCPU's report why it returns ENDING_CRASH. */
enum ending arch_handle_exit(struct vcpu *vcpu);
void arch_report_registers(struct vcpu *vcpu);
/* Tells the guest that it was paused, lest its watchdogs bark. */
void arch_vcpu_resumed(struct vcpu *vcpu);

/* The control thread. */

/* Applies the changes of interrupt routing that vCPUs wait for. Call it at every wake-up. */
int arch_serve_routes(struct machine *machine, struct error *err);
void arch_raise_interrupt(struct machine *machine, unsigned pin);

/*
 * Saved state, in this order in both directions: what the guest needs of the host's CPU, each vCPU
 * (saved on its own thread), then interrupt routing and clocks. A failure is in the state,
 * or in `err` if -1 is returned.
 */
int arch_cpu_model_state(struct machine *machine, struct state *state, struct error *err);
void arch_vcpu_state(struct vcpu *vcpu, struct state *state);
int arch_platform_state(struct machine *machine, struct state *state, struct error *err);

/* After a save: a place in RAM that differs whenever the guest has run, if there is one. */
bool arch_changing_address(const struct machine *machine, gpa_t *address);
