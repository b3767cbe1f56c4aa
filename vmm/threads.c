#include "vmm/threads.h"

#include "base/sync.h"
#include "vmm/fatal.h"
#include "vmm/jail/thread.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#define STACK_BYTES    (256 * KIB)
#define NAME_BYTES     16
#define THREAD_FDS_MAX (CONFIG_DEVICES_MAX + VIRTIO_DEVICE_FDS_MAX + 4)

/* It lives as long as its thread. */
struct thread {
    char name[NAME_BYTES];
    enum jail_role role;
    struct vcpu *vcpu;
    struct virtio_device *device;
    int fds[THREAD_FDS_MAX];
    size_t fd_count;
    struct launch *launch;
};

struct launch {
    bool api;
    _Atomic uint32_t unjailed_count;
    atomic_flag failed;
    struct error *err;
    struct thread threads[];
};

static const enum jail_role device_roles[] = {
    [VIRTIO_ROLE_BLOCK_URING] = JAIL_BLOCK_URING,
    [VIRTIO_ROLE_BLOCK_SYNC] = JAIL_BLOCK_SYNC,
    [VIRTIO_ROLE_NET] = JAIL_NET,
    [VIRTIO_ROLE_VSOCK] = JAIL_VSOCK,
    [VIRTIO_ROLE_CONSOLE] = JAIL_CONSOLE,
};

static void on_kick(int number)
{
    (void)number;
}

static void *thread_main(void *argument)
{
    struct thread *thread = argument;
    struct launch *launch = thread->launch;
    struct error err;

    fatal_name_thread(thread->name);
    prctl(PR_SET_NAME, thread->name);
    if (thread->vcpu) {
        sigset_t kick;

        sigemptyset(&kick);
        sigaddset(&kick, VCPU_KICK_SIGNAL);
        pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
        thread->vcpu->process_id = getpid();
        thread->vcpu->thread_id = gettid();
    }

    bool jailed = jail_keep_only_fds(thread->fds, thread->fd_count, &err) == 0 &&
                  jail_install_filter(thread->role, launch->api, &err) == 0;
    if (!jailed && !atomic_flag_test_and_set(&launch->failed))
        *launch->err = err;
    if (--launch->unjailed_count == 0)
        futex_wake_all(&launch->unjailed_count);
    if (!jailed)
        return NULL;
    if (thread->vcpu)
        vcpu_run(thread->vcpu);
    virtio_device_run(thread->device);
}

static void keep(struct thread *thread, int fd)
{
    thread->fds[thread->fd_count++] = fd;
}

static void plan_vcpu(struct thread *thread, struct vcpu *vcpu)
{
    snprintf(thread->name, NAME_BYTES, "vcpu%u", vcpu->index);
    thread->role = JAIL_VCPU;
    thread->vcpu = vcpu;
    keep(thread, vcpu->fd);
    for_each_device (device, vcpu->machine)
        keep(thread, virtio_device_wake_fd(device->virtio));
}

static void plan_device(struct thread *thread, const struct machine_device *device)
{
    thread->role = device_roles[virtio_device_role(device->virtio)];
    if (thread->role == JAIL_VSOCK || thread->role == JAIL_CONSOLE)
        snprintf(thread->name, NAME_BYTES, "%s", device->kind);
    else
        snprintf(thread->name, NAME_BYTES, "%s%u", device->kind, device->number);
    thread->device = device->virtio;
    thread->fd_count = virtio_device_own_fds(device->virtio, thread->fds);
    keep(thread, virtio_device_wake_fd(device->virtio));
    keep(thread, virtio_device_irq_fd(device->virtio));
}

static int create_threads(struct launch *launch, unsigned count, int control_fd, struct error *err)
{
    pthread_attr_t attributes;
    pthread_t id;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (struct thread *thread = launch->threads; thread < launch->threads + count; thread++) {
        thread->launch = launch;
        keep(thread, control_fd);
        keep(thread, STDERR_FILENO);
        errno = pthread_create(&id, &attributes, thread_main, thread);
        if (errno)
            return error_host(err,
                              "cannot create thread %s: %m; raise the limit on processes "
                              "(ulimit -u, or the cgroup's pids.max)",
                              thread->name);
    }
    return 0;
}

static void close_handed_over(struct machine *machine)
{
    int fds[VIRTIO_DEVICE_FDS_MAX];

    for_each_vcpu (vcpu, machine)
        close(vcpu->fd);
    for_each_device (device, machine)
        for (size_t count = virtio_device_own_fds(device->virtio, fds); count > 0; count--)
            close(fds[count - 1]);
}

int threads_start(struct machine *machine, struct error *err)
{
    unsigned count = machine->layout.cpu_count + machine->layout.device_count;
    struct launch *launch = calloc(1, sizeof(*launch) + count * sizeof(struct thread));

    if (!launch)
        return error_host(err, "out of memory");
    launch->api = machine->config->api_socket != NULL;
    launch->unjailed_count = count;
    launch->err = err;
    sigaction(VCPU_KICK_SIGNAL, &(struct sigaction){.sa_handler = on_kick}, NULL);

    struct thread *next = launch->threads;
    for_each_vcpu (vcpu, machine)
        plan_vcpu(next++, vcpu);
    for_each_device (device, machine)
        plan_device(next++, device);
    if (create_threads(launch, count, machine->host.control_fd, err) < 0)
        return -1;

    for (uint32_t left; (left = launch->unjailed_count) > 0;)
        futex_wait(&launch->unjailed_count, left);
    if (atomic_flag_test_and_set(&launch->failed))
        return -1;
    close_handed_over(machine);
    return 0;
}
