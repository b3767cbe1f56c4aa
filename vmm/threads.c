#include "vmm/threads.h"

#include "base/sync.h"
#include "jail/jail_thread.h"
#include "vmm/fatal.h"
#include "vmm/thread_plan.h"

#include <pthread.h>

#define STACK_BYTES (256 * KIB)

/* It lives as long as its thread. */
struct thread {
    struct thread_plan plan;
    struct thread_launch *launch;
};

struct thread_launch {
    bool api;
    _Atomic uint32_t unjailed_count;
    atomic_flag failed;
    struct error *err;
    struct thread threads[];
};

static void *thread_main(void *argument)
{
    struct thread_plan *thread = &((struct thread *)argument)->plan;
    struct thread_launch *launch = ((struct thread *)argument)->launch;
    struct vcpu *vcpu = thread->vcpu;
    struct error err;

    fatal_name_thread(thread->name);

    bool jailed = (!vcpu || kick_aim_here(&vcpu->kick, vcpu->fd, &err) == 0) &&
                  jail_keep_only_fds(thread->fds, thread->fd_count, &err) == 0 &&
                  jail_install_filter(&vmm_jail, thread->role, launch->api, &err) == 0;
    if (!jailed && !atomic_flag_test_and_set(&launch->failed))
        *launch->err = err;
    if (--launch->unjailed_count == 0)
        futex_wake_all(&launch->unjailed_count);
    if (!jailed)
        return NULL;
    if (vcpu)
        vcpu_run(vcpu);
    virtio_device_run(thread->device);
}

static int create_threads(struct thread_launch *launch, struct machine *machine, struct error *err)
{
    pthread_attr_t attributes;
    pthread_t id;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (unsigned i = 0; i < thread_count(machine); i++) {
        struct thread *thread = &launch->threads[i];

        thread->launch = launch;
        thread_plan(&thread->plan, machine, i);
        errno = pthread_create(&id, &attributes, thread_main, thread);
        if (errno)
            return error_host(err,
                              "cannot create thread %s: %m; raise the limit on processes "
                              "(ulimit -u, or the cgroup's pids.max)",
                              thread->plan.name);
    }
    return 0;
}

static void close_handed_over(struct machine *machine)
{
    int fds[VIRTIO_DEVICE_FDS_MAX];

    for_each_vcpu (vcpu, machine) {
        close(vcpu->fd);
        close(vcpu->kick.receive_fd);
        close(vcpu->kick.signal_fd);
    }
    for_each_device (device, machine)
        for (size_t count = virtio_device_own_fds(device->virtio, fds); count > 0; count--)
            close(fds[count - 1]);
}

int threads_start(struct machine *machine, struct error *err)
{
    unsigned count = thread_count(machine);
    struct thread_launch *launch = calloc(1, sizeof(*launch) + count * sizeof(struct thread));

    if (!launch)
        return error_host(err, "out of memory");
    launch->api = machine->config->api_socket != NULL;
    launch->unjailed_count = count;
    launch->err = err;

    if (create_threads(launch, machine, err) < 0)
        return -1;

    for (uint32_t left; (left = launch->unjailed_count) > 0;)
        futex_wait(&launch->unjailed_count, left);
    if (atomic_flag_test_and_set(&launch->failed))
        return -1;
    close_handed_over(machine);
    return 0;
}
