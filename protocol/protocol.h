/*
 * The protocol between a host and thimble-init, PID 1 of a guest. To the host, all that init sends
 * is untrusted. protocol/wire.h reads and writes what is defined here.
 *
 * Booting. Start the kernel with share/thimble/init.cpio as its initrd, a vsock device, the root
 * image as a read-only disk and, if wanted, a scratch disk from `thimble-image scratch`. Disks are
 * /dev/vda, /dev/vdb... in the order given. Init takes nothing from the kernel command line.
 *
 * Connections. Init listens on vsock port PROTOCOL_PORT for ever. Once it does, it also connects to
 * the same port of the host, a single time, and sends HELLO; so a host that listens there first
 * need not poll. That connection then serves like any other. Any number may be open at once.
 *
 * Requests. The host sends requests, and need not wait between them: SETUP and EXEC, or REFRESH
 * and EXEC, go in one write. Init answers each in order with OK or ERROR. After an ERROR it ignores
 * the rest and closes the connection. EXEC, PUT, GET, CONNECT and SHUTDOWN are the last request of
 * their connection.
 *
 * Restores. A restore from a snapshot resets every connection. Init keeps listening, the listeners
 * of LISTEN stay, and commands live on with their output discarded. When the host closes a
 * connection in any other way (so never half-close one), its command is killed with all that it
 * started.
 *
 * Frames. A struct frame_header, then `length` bytes. The payload of STDIN, STDOUT, STDERR and DATA
 * is plain bytes. Any other is a list of fields, each "key=value" and a NUL. Numbers are decimal
 * and flags are "1". Below, [key] is optional and key... may repeat. Unknown keys are ignored.
 *
 * Versions. A snapshot holds its init for ever, so every host speaks every version from 1 on. Each
 * frame names the version it is written in, and init refuses one later than its own. A new key
 * that is safe to ignore needs no new version.
 */
#pragma once

#include <stdint.h>

#define PROTOCOL_VERSION 1
#define PROTOCOL_PORT    1024

/* The longest payload of a request, and of every other frame. */
#define FRAME_REQUEST_MAX_BYTES (2048u * 1024)
#define FRAME_DATA_MAX_BYTES    (64u * 1024)

/* How many bytes of STDIN may be sent and not yet returned by CREDIT. */
#define STDIN_WINDOW_BYTES (256u * 1024)

#define PROTOCOL_ENTROPY_BYTES 32
#define PROTOCOL_VICTIMS_MAX   8
#define TREE_DEPTH_MAX         256
#define TRIM_BATCH_BYTES       (UINT64_C(16) << 20)
#define TRIM_RANGE_MIN_BYTES   (UINT64_C(64) << 10)
/* What protocol/tree.h can express. Without the key `tree`, a peer has level 1. */
#define TREE_LEVEL 2

/* Every init has this in its ERROR for a request that it does not know. */
#define UNKNOWN_REQUEST_TEXT ", knows no request "

struct frame_header {
    uint8_t version;
    uint8_t type;
    uint16_t reserved; /* Zero. */
    uint32_t length;   /* Little-endian. */
};

enum frame_type {
    /* From init. HELLO: version (its latest), release, [tree] (its TREE_LEVEL). */
    FRAME_HELLO = 1,
    FRAME_OK = 2,
    /* message (for people), [status] (126 or 127, when EXEC cannot run or find its command). */
    FRAME_ERROR = 3,

    /* Does nothing. OK has the fields of HELLO. */
    FRAME_PING = 16,
    /*
     * Once, before any request but PING and SHUTDOWN. Mounts the root under a writable layer.
     *   root           the root's device, such as /dev/vda
     *   [root_type]    its file system, or "disk" for one with partitions; otherwise each is tried
     *   [scratch]      the device that holds the writable layer; otherwise it is in memory
     *   [layer_bytes]  the limit of a layer in memory; otherwise half of the memory
     *   [disk_bytes...]  after a restore onto other disks, the size of each from /dev/vda on: init
     *                  waits until the kernel has seen that, and has it read their partitions
     *   [cloud_seed]   the device of the NoCloud disk that the host made for cloud-init
     *   [init...]      a program and its arguments, to which PID 1 is handed; init serves on
     *   and every key of REFRESH.
     */
    FRAME_SETUP = 17,
    /*
     * Gives a clone, or a guest that wakes, its identity. What is absent stays as it is.
     *   [entropy]      PROTOCOL_ENTROPY_BYTES in hexadecimal; the kernel reseeds before OK
     *   [time_ns]      the wall clock, since 1970
     *   [hostname]     also written to /etc/hostname and /etc/hosts
     *   [mac]          of eth0, as 02:00:00:00:00:01
     *   [address...]   ADDRESS/PREFIX, IPv4 or IPv6; these replace the addresses of eth0
     *   [gateway...]   a default route, at most one for each family; goes with `address`
     *   [dns...]       name servers; these replace /etc/resolv.conf
     */
    FRAME_REFRESH = 18,
    /*
     * Runs a command in a session of its own. OK (pid) means that it has started. Then the frames
     * from STDIN to EXIT flow; the host may send its own without waiting for OK.
     *   arg...         the first is looked up in the command's PATH
     *   [env...]       NAME=VALUE; a later one wins. PATH, HOME, HOSTNAME and, with a terminal,
     *                  TERM have defaults
     *   [dir]          the working directory, made if it is missing; otherwise /
     *   [user]         USER[:GROUP], by name or number; otherwise root
     *   [stdin]        a flag: STDIN frames will come; otherwise the input is empty
     *   [terminal]     a flag, with [rows] and [columns]; all output is then STDOUT
     *   [detach]       a flag: OK ends the connection; see protocol/detached_protocol.h
     * OK also has [earlier_out_of_memory...]: the names of at most PROTOCOL_VICTIMS_MAX processes
     * outside every command that were killed for lack of memory since the last such OK.
     */
    FRAME_EXEC = 19,
    /*
     * Copies in. A tree follows at once, and the answer comes after it, or as soon as it fails.
     *   path           if this is a directory, the tree goes inside it as `name`; otherwise the
     *                  tree becomes `path`, whose missing parents are made
     *   name           one component; "." merges a directory's content into `path`
     *   [user]         the owner of what is made, as for EXEC
     */
    FRAME_PUT = 20,
    /*
     * Copies out: path, [tree] (the host's TREE_LEVEL). The answer is a tree, which ERROR may end
     * at any point.
     */
    FRAME_GET = 21,
    /*
     * Connects to a socket in the guest: port (TCP, on any of its addresses) or path (Unix). After
     * OK the connection carries plain bytes both ways, and half-closes too. The host may send at
     * once.
     */
    FRAME_CONNECT = 22,
    /*
     * Listens in the guest, for good, on port (TCP, on 127.0.0.1) or path (Unix). Each connection
     * is joined, as plain bytes, to a new one to the host's vsock port host_port. To listen at the
     * same place again, as a clone may, only changes host_port.
     */
    FRAME_LISTEN = 23,
    /*
     * Writes all file systems and disks out. ERROR names the first that has failed to take a write
     * since the boot.
     */
    FRAME_SYNC = 24,
    /*
     * Kills every process, does a SYNC, leaves the file systems clean, answers OK and powers off.
     * After an ERROR all that could be written has been, and the host ends the monitor. A guest
     * whose disks are all thrown away needs no SHUTDOWN: just end its monitor.
     */
    FRAME_SHUTDOWN = 25,
    /* For shared folders; see protocol/share.h. CHANGES is the last request of its connection. */
    FRAME_SHARES = 26,
    FRAME_CHANGES = 27,
    FRAME_EGRESS = 31, /* See protocol/egress_protocol.h. */

    /* For detached commands, which protocol/detached_protocol.h describes. */
    FRAME_LIST = 28,
    FRAME_WATCH = 29,
    FRAME_ENTRY = 52,
    FRAME_DROPPED = 53, /* bytes: so much output is missing here. */
    FRAME_ENDED = 54,
    FRAME_VICTIM = 55,
    /*
     * EXEC with [memory_bytes] and [pids], which limit all that the command starts. It is a request
     * of its own so that an older init refuses it, and does not ignore the limits. With the flag
     * [builtin], the command is one of protocol/builtin_commands.h.
     */
    FRAME_EXEC_LIMITED = 30,

    /*
     * From the host, during EXEC. Init has room for the whole window and so always reads on: a
     * command that takes no input, or a host that takes no output, never holds up a SIGNAL.
     */
    FRAME_STDIN = 32,
    FRAME_STDIN_END = 33,
    FRAME_SIGNAL = 34, /* signal: its Linux number; it goes to the command's process group. */
    FRAME_RESIZE = 35, /* rows, columns. */

    /* From init, during EXEC. To hold the command's output back, stop reading. */
    FRAME_STDOUT = 48,
    FRAME_STDERR = 49,
    FRAME_CREDIT = 50, /* bytes: so much more STDIN may be sent. */
    /*
     * The last frame, after all that the command wrote before it ended. What it left running
     * lives on, with its output discarded.
     *   status         0 to 255; 128 + N after signal N
     *   [signal]       N
     *   [out_of_memory]  the name of a process of the command that was killed for lack of memory
     *   [at_limit]     a flag: the memory that it lacked was the command's own limit
     */
    FRAME_EXIT = 51,

    /*
     * A tree is one node and then TREE_END. A node is a FILE and the DATA frames that make up its
     * size; a SYMLINK; or a DIRECTORY, its nodes and LEAVE. Each has a name of one component, which
     * is ignored for the top node. That one is never a SYMLINK: the sender follows it.
     */
    FRAME_FILE = 64,      /* name, mode, mtime_ns, size. */
    FRAME_DATA = 65,      /* Never empty. */
    FRAME_SYMLINK = 66,   /* name, target. */
    FRAME_DIRECTORY = 67, /* name, mode, mtime_ns. */
    FRAME_LEAVE = 68,
    FRAME_TREE_END = 69, /* skipped: how many devices, sockets and pipes were left out. */
    /* Of tree level 2, whose frames and further keys protocol/tree.h describes. */
    FRAME_HOLE = 70,
    FRAME_HARD_LINK = 71,
    FRAME_FIFO = 72,

    /*
     * A request, and the last of its connection. The answer is DATA frames and then OK, or ERROR
     * at any point. They make up a pax archive, whose first member is "./", of the root file system
     * without anything that is mounted on it. An init of release 0.1.0 does not know it.
     */
    FRAME_GET_ROOT = 73,

    /*
     * Gives free memory back. An init of release 0.1.0 does not know it. The first on a connection
     * is answered by OK (free_bytes), and only TRIM may follow. One with the flag [take] has init
     * hold a further TRIM_BATCH_BYTES at most: OK then has the flag [more], and range..., which are
     * in turn a physical address and a length. The host may change those bytes until its next TRIM.
     * An OK without [more] ends the connection, and all the memory is free again.
     */
    FRAME_TRIM = 100,
};
