/* A vCPU and its thread. It starts paused, and only its own thread touches its descriptor. */
#pragma once

#include "base/state.h"
#include "vmm/kick.h"

#include <stdatomic.h>

#define VCPU_REPORT_BYTES 1024

enum vcpu_exit {
    VCPU_EXIT_MMIO,
    VCPU_EXIT_PORT,
    VCPU_EXIT_SIGNAL,
    VCPU_EXIT_OTHER,
    VCPU_EXITS
};

struct vcpu {
    struct machine *machine;
    unsigned index;
    int fd;
    struct kvm_run *run;
    size_t run_bytes;
    struct kick kick;

    /* A serial number above a kind. The thread copies `request` to `done` when it has complied. */
    _Atomic uint32_t request, done;
    struct state *saving;

    _Atomic uint64_t exits[VCPU_EXITS];
    char report[VCPU_REPORT_BYTES]; /* Why it ended badly; to be read once it has settled. */
};

_Noreturn void vcpu_run(struct vcpu *vcpu);

/* The control thread. A pause signals the control eventfd when it has taken hold. */
void vcpu_request_run(struct vcpu *vcpu);
void vcpu_request_pause(struct vcpu *vcpu);
bool vcpu_settled(const struct vcpu *vcpu);
/* Has a paused vCPU's thread append its registers to `state`, and waits for that. */
void vcpu_save(struct vcpu *vcpu, struct state *state);

/* Appends a line to the report. */
void vcpu_report(struct vcpu *vcpu, const char *format, ...) PRINTF_LIKE(2);
