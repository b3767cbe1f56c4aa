#include "vmm/vcpu.h"

#include "base/sync.h"
#include "vmm/arch/arch.h"
#include "vmm/bus.h"

#include <linux/kvm.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

enum request_kind {
    REQUEST_PAUSE,
    REQUEST_RUN,
    REQUEST_SAVE
};
/* A power of two, so that the serial number above it wraps cleanly. */
#define REQUEST_KINDS 4

/*
 * The first KVM_RUN starts a kernel worker, and a signal at that moment shows as ENOMEM. A
 * secondary CPU gives EAGAIN when it is woken. Either is an error only if it goes on.
 */
#define RUN_RETRIES_MAX 1000

static void post(struct vcpu *vcpu, enum request_kind kind)
{
    vcpu->request = (vcpu->request / REQUEST_KINDS + 1) * REQUEST_KINDS + kind;
    futex_wake_all(&vcpu->request);
}

static void set_immediate_exit(struct vcpu *vcpu, uint8_t value)
{
    __atomic_store_n(&vcpu->run->immediate_exit, value, __ATOMIC_SEQ_CST);
}

void vcpu_request_run(struct vcpu *vcpu)
{
    post(vcpu, REQUEST_RUN);
}

/*
 * The kick ends a KVM_RUN that is under way, and immediate_exit ends the next one, after it has
 * completed a pending MMIO access. So a vCPU only ever pauses between instructions.
 */
void vcpu_request_pause(struct vcpu *vcpu)
{
    post(vcpu, REQUEST_PAUSE);
    set_immediate_exit(vcpu, 1);
    kick_send(&vcpu->kick);
}

bool vcpu_settled(const struct vcpu *vcpu)
{
    return vcpu->done == vcpu->request;
}

void vcpu_save(struct vcpu *vcpu, struct state *state)
{
    vcpu->saving = state;
    post(vcpu, REQUEST_SAVE);
    for (uint32_t done; (done = vcpu->done) != vcpu->request;)
        futex_wait(&vcpu->done, done);
}

void vcpu_report(struct vcpu *vcpu, const char *format, ...)
{
    size_t used = strlen(vcpu->report);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(vcpu->report + used, sizeof(vcpu->report) - used, format, arguments);
    va_end(arguments);
    used = min_u64(strlen(vcpu->report), sizeof(vcpu->report) - 2);
    memcpy(vcpu->report + used, "\n", 2);
}

/* Serves the control thread until it says to run, which a guest that has ended never does again. */
static bool wait_until_running(struct vcpu *vcpu)
{
    bool waited = false;

    /* Cleared before the request is read, and set after it is written: no pause is missed. */
    set_immediate_exit(vcpu, 0);
    for (;; waited = true) {
        uint32_t request = vcpu->request;
        enum request_kind kind = request % REQUEST_KINDS;

        if (kind == REQUEST_RUN && vcpu->machine->ending == ENDING_NONE)
            return waited;
        if (request != vcpu->done) {
            if (kind == REQUEST_SAVE)
                arch_vcpu_state(vcpu, vcpu->saving);
            vcpu->done = request;
            futex_wake_all(&vcpu->done);
            event_signal(vcpu->machine->host.control_fd);
        }
        futex_wait(&vcpu->request, request);
    }
}

static enum ending handle_exit(struct vcpu *vcpu)
{
    struct kvm_run *run = vcpu->run;

    if (run->exit_reason != KVM_EXIT_MMIO) {
        vcpu->exits[run->exit_reason == KVM_EXIT_IO ? VCPU_EXIT_PORT : VCPU_EXIT_OTHER]++;
        return arch_handle_exit(vcpu);
    }
    vcpu->exits[VCPU_EXIT_MMIO]++;
    return bus_access(vcpu->machine, GPA(run->mmio.phys_addr), run->mmio.is_write, run->mmio.data,
                      min_u64(run->mmio.len, sizeof(run->mmio.data)));
}

/* With immediate_exit, all that can fail is the worker's start: the guest has no say in it. */
static enum ending report_failed_run(struct vcpu *vcpu)
{
    int cause = errno;

    set_immediate_exit(vcpu, 1);
    if (ioctl(vcpu->fd, KVM_RUN, 0) < 0 && (errno == EAGAIN || errno == ENOMEM)) {
        vcpu_report(vcpu, "KVM cannot start its worker thread: %m; raise the limit on processes "
                          "(ulimit -u, or the cgroup's pids.max)");
        return ENDING_HOST_ERROR;
    }
    errno = cause;
    vcpu_report(vcpu, "KVM cannot run vCPU %u: %m", vcpu->index);
    return ENDING_CRASH;
}

static enum ending run_guest(struct vcpu *vcpu)
{
    enum ending ending = ENDING_NONE;

    for (unsigned retries = 0; ending == ENDING_NONE;) {
        if (ioctl(vcpu->fd, KVM_RUN, 0) == 0) {
            retries = 0;
            ending = handle_exit(vcpu);
        } else if (errno == EINTR) {
            vcpu->exits[VCPU_EXIT_SIGNAL]++;
            kick_clear(&vcpu->kick);
            if (wait_until_running(vcpu))
                arch_vcpu_resumed(vcpu);
        } else if ((errno != EAGAIN && errno != ENOMEM) || ++retries > RUN_RETRIES_MAX) {
            ending = report_failed_run(vcpu);
        }
    }
    return ending;
}

void vcpu_run(struct vcpu *vcpu)
{
    enum ending none = ENDING_NONE;

    wait_until_running(vcpu);
    enum ending ending = run_guest(vcpu);
    if (ending == ENDING_CRASH)
        arch_report_registers(vcpu);

    /* The first vCPU to end the guest says why. */
    atomic_compare_exchange_strong(&vcpu->machine->ending, &none, ending);
    event_signal(vcpu->machine->host.control_fd);
    for (;;)
        wait_until_running(vcpu);
}
