#include "host/runtime/port_forward.h"

#include "host/runtime/pod_guest.h"
#include "protocol/pod.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define CONNECTIONS_MAX   256
#define SHORTAGE_PAUSE_US 100000

struct port_forwarder {
    thimble_guest *guest;
    int listener_fd;
    sem_t room;
};

struct forwarded_connection {
    struct port_forwarder *forwarder;
    int fd;
};

static int call_bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

/* Where the kernel looks for a listener at 127.0.0.1, this gives it the map's only socket. */
static int load_steering(int map_fd)
{
    /* clang-format off */
    const struct bpf_insn program[] = {
        {BPF_ALU64 | BPF_MOV | BPF_X, 6, 1},
        {BPF_LDX | BPF_MEM | BPF_W, 2, 6, offsetof(struct bpf_sk_lookup, local_ip4)},
        {BPF_JMP32 | BPF_JNE | BPF_K, 2, 0, 14, (int)htonl(INADDR_LOOPBACK)},   /* To the end. */
        {BPF_ST | BPF_MEM | BPF_W, 10, 0, -4, 0},                               /* The key. */
        {BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, map_fd},
        {0},
        {BPF_ALU64 | BPF_MOV | BPF_X, 2, 10},
        {BPF_ALU64 | BPF_ADD, 2, 0, 0, -4},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_map_lookup_elem},
        {BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 7, 0},                                /* To the end. */
        {BPF_ALU64 | BPF_MOV | BPF_X, 7, 0},
        {BPF_ALU64 | BPF_MOV | BPF_X, 1, 6},
        {BPF_ALU64 | BPF_MOV | BPF_X, 2, 7},
        {BPF_ALU64 | BPF_MOV | BPF_K, 3},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_sk_assign},
        {BPF_ALU64 | BPF_MOV | BPF_X, 1, 7},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_sk_release},
        {BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, SK_PASS},
        {BPF_JMP | BPF_EXIT},
    };
    /* clang-format on */
    union bpf_attr load;

    memset(&load, 0, sizeof(load));
    load.prog_type = BPF_PROG_TYPE_SK_LOOKUP;
    load.expected_attach_type = BPF_SK_LOOKUP;
    load.insns = (uintptr_t)program;
    load.insn_cnt = ARRAY_SIZE(program);
    load.license = (uintptr_t)"";
    return call_bpf(BPF_PROG_LOAD, &load);
}

/* The map's descriptor and the link's stay open, since the steering ends with them. */
static int steer_to(int listener_fd)
{
    AUTO_CLOSE int network_fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    uint64_t socket_number = (uint64_t)listener_fd;
    uint32_t key = 0;
    union bpf_attr map, entry, link;

    memset(&map, 0, sizeof(map));
    entry = link = map;
    map.map_type = BPF_MAP_TYPE_SOCKMAP;
    map.key_size = sizeof(key);
    map.value_size = sizeof(socket_number);
    map.max_entries = 1;

    int map_fd = call_bpf(BPF_MAP_CREATE, &map);
    AUTO_CLOSE int program_fd = map_fd < 0 ? -1 : load_steering(map_fd);
    entry.map_fd = (uint32_t)map_fd;
    entry.key = (uintptr_t)&key;
    entry.value = (uintptr_t)&socket_number;
    link.link_create.prog_fd = (uint32_t)program_fd;
    link.link_create.target_fd = (uint32_t)network_fd;
    link.link_create.attach_type = BPF_SK_LOOKUP;
    return program_fd < 0 || call_bpf(BPF_MAP_UPDATE_ELEM, &entry) < 0
               ? -1
               : call_bpf(BPF_LINK_CREATE, &link);
}

/* The connection's own address has the port that was asked for. */
static void *carry_connection(void *argument)
{
    AUTO_FREE struct forwarded_connection *connection = argument;
    AUTO_CLOSE int fd = connection->fd;
    struct sockaddr_in address = {0};
    char port[sizeof("65535")];
    struct thimble_status status;
    struct error ignored;

    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    snprintf(port, sizeof(port), "%u", ntohs(address.sin_port));

    thimble_process *process =
        pod_guest_exec(connection->forwarder->guest, POD_ARGV(POD_TOOL, "connect", port),
                       POD_ARGV("stdin", "true"), &ignored);
    if (process)
        thimble_process_relay(process, fd, fd, -1, -1, &status, NULL);
    thimble_process_close(process);
    sem_post(&connection->forwarder->room);
    return NULL;
}

static int start_thread(void *(*run)(void *argument), void *argument)
{
    pthread_t thread;

    return (errno = pthread_create(&thread, NULL, run, argument)) ? -1 : pthread_detach(thread);
}

static void *accept_connections(void *argument)
{
    struct port_forwarder *forwarder = argument;

    while (TEMP_FAILURE_RETRY(sem_wait(&forwarder->room)) == 0) {
        int fd = accept4(forwarder->listener_fd, NULL, NULL, SOCK_CLOEXEC);
        struct forwarded_connection *connection = fd < 0 ? NULL : malloc(sizeof(*connection));

        if (connection)
            *connection = (struct forwarded_connection){forwarder, fd};
        if (!connection || start_thread(carry_connection, connection) < 0) {
            free(connection);
            close_fd(&fd);
            sem_post(&forwarder->room);
            usleep(SHORTAGE_PAUSE_US);
        }
    }
    return NULL;
}

int port_forward_start(thimble_guest *guest, struct error *err)
{
    static struct port_forwarder forwarder; /* Its threads outlast every caller. */
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    forwarder = (struct port_forwarder){guest, fd};
    sem_init(&forwarder.room, 0, CONNECTIONS_MAX);
    /* The engine may not have brought the loopback up yet. */
    if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        steer_to(fd) < 0 || start_thread(accept_connections, &forwarder) < 0)
        return error_host(err, "port-forward will not work: cannot steer the pod's loopback: %m");
    return 0;
}
