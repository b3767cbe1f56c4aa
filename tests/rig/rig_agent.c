/*
 * PID 1 in the rig. Runs one shell script for rig.py, and carries its streams and its exit status
 * over one virtio serial port, or with `agent INPUT OUTPUT` over two UARTs. rig.py describes the
 * frames.
 */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/kvm.h>
#include <linux/serial.h>
#include <poll.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRIPT_PATH "/run/rig/job"

enum frame_kind {
    FRAME_STDIN,
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_READY,
    FRAME_SCRIPT,
    FRAME_RESIZE,
    FRAME_START,
    FRAME_EXIT,
};

struct rig_frame {
    uint16_t kind;
    uint16_t length;
    uint8_t data[UINT16_MAX];
};

#define FRAME_HEADER_BYTES 4

/* Both ends of the command's stdin, stdout and stderr. */
struct job_streams {
    int ours[3];
    int theirs[3];
};

static bool write_all(int fd, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = write(fd, (const char *)data + done, length - done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static void read_all(int port, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = read(port, (char *)data + done, length - done);
        if (count <= 0)
            err(1, "read from the host");
        done += (size_t)count;
    }
}

static void receive_frame(int port, struct rig_frame *frame)
{
    read_all(port, frame, FRAME_HEADER_BYTES);
    read_all(port, frame->data, frame->length);
}

static void send_frame(int port, const struct rig_frame *frame)
{
    if (!write_all(port, frame, FRAME_HEADER_BYTES + frame->length))
        err(1, "write to the host");
}

/* The driver adds the port some time after it is loaded. */
static int open_port(void)
{
    glob_t found;
    while (glob("/dev/vport*", 0, NULL, &found) != 0)
        usleep(10000);
    int port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
    if (port < 0)
        err(1, "open %s", found.gl_pathv[0]);
    globfree(&found);
    return port;
}

/* Bochs overruns a UART's FIFO, but holds its input back for a 16450, which has none. */
static int open_uart(const char *path, int type)
{
    struct serial_struct serial;
    struct termios mode = {.c_cflag = B115200 | CS8 | CREAD | CLOCAL, .c_cc[VMIN] = 1};

    int uart = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ioctl(uart, TIOCGSERIAL, &serial) < 0)
        err(1, "open %s", path);
    serial.type = type;
    if (ioctl(uart, TIOCSSERIAL, &serial) < 0)
        err(1, "change the type of %s", path);
    close(uart); /* After that change it only gives EIO. */
    uart = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (tcsetattr(uart, TCSANOW, &mode) < 0)
        err(1, "set up %s", path);
    return uart;
}

/* Saves the script, and returns which streams are a terminal: one bit each. */
static unsigned receive_script(int from_host, int to_host)
{
    int script = open(SCRIPT_PATH, O_WRONLY | O_CREAT, 0600);
    struct rig_frame frame = {.kind = FRAME_READY};
    send_frame(to_host, &frame);
    for (receive_frame(from_host, &frame); frame.kind == FRAME_SCRIPT;
         receive_frame(from_host, &frame))
        if (!write_all(script, frame.data, frame.length))
            err(1, "write " SCRIPT_PATH);
    close(script);
    return frame.data[0];
}

static struct job_streams open_streams(unsigned terminals)
{
    struct job_streams streams;
    int master = -1;
    int slave = -1;
    if (terminals && openpty(&master, &slave, NULL, NULL, NULL) < 0)
        err(1, "openpty");
    for (int fd = 0; fd < 3; fd++) {
        int ends[2];
        if (terminals & (1U << fd)) {
            streams.ours[fd] = master;
            streams.theirs[fd] = slave;
        } else if (pipe(ends) == 0) {
            streams.ours[fd] = ends[fd == STDIN_FILENO];
            streams.theirs[fd] = ends[fd != STDIN_FILENO];
        } else {
            err(1, "pipe");
        }
    }
    return streams;
}

static void run_script(const struct job_streams *streams)
{
    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(streams->theirs[fd], fd);
    ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    closefrom(3);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execl("/bin/bash", "bash", SCRIPT_PATH, NULL);
    err(1, "bash");
}

/* A process of its own, so that a command that does not read holds up nothing else. */
static void pass_input(int port, int input)
{
    struct rig_frame frame;
    for (;;) {
        receive_frame(port, &frame);
        if (frame.kind == FRAME_RESIZE)
            ioctl(input, TIOCSWINSZ, frame.data);
        else if (frame.length == 0)
            close(input);
        else
            write_all(input, frame.data, frame.length);
    }
}

/* Reaps every child that has ended. Returns the command's exit status, or -1 while it runs. */
static int reap(int signals, pid_t command)
{
    struct signalfd_siginfo info;
    read_all(signals, &info, sizeof info);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        if (pid == command)
            return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return -1;
}

/* Returns once the command has ended and all that it wrote has been sent. */
static int pass_output(int port, const struct job_streams *streams, int signals, pid_t command)
{
    struct pollfd sources[3] = {
        {signals, POLLIN, 0},
        [FRAME_STDOUT] = {streams->ours[STDOUT_FILENO], POLLIN, 0},
        [FRAME_STDERR] = {streams->ours[STDERR_FILENO], POLLIN, 0},
    };
    if (sources[FRAME_STDERR].fd == sources[FRAME_STDOUT].fd)
        sources[FRAME_STDERR].fd = -1;
    int status = -1;
    while (poll(sources, 3, status < 0 ? -1 : 0) > 0) {
        if (sources[0].revents && (status = reap(signals, command)) >= 0) {
            kill(-1, SIGKILL);
            sources[0].fd = -1;
        }
        for (int kind = FRAME_STDOUT; kind <= FRAME_STDERR; kind++) {
            if (!sources[kind].revents)
                continue;
            struct rig_frame frame;
            frame.kind = (uint16_t)kind;
            ssize_t count = read(sources[kind].fd, frame.data, sizeof frame.data);
            if (count < 0)
                err(1, "read the command's output");
            frame.length = (uint16_t)count;
            send_frame(port, &frame);
        }
    }
    return status;
}

#ifdef __x86_64__
/*
 * Linux patches its scheduler as the first VM comes and the last goes, and KVM likewise for the
 * first and last disabled APIC. QEMU can leave another CPU running the half-patched code, which
 * ends in "Oops: int3". A VM that stays, with such an APIC, keeps that code as it is.
 */
static void hold_a_vm(void)
{
    const uint64_t apic_enable = 1U << 11;
    struct kvm_enable_cap local_apics = {.cap = KVM_CAP_SPLIT_IRQCHIP};
    struct kvm_sregs registers;

    int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    int vcpu = ioctl(vm, KVM_ENABLE_CAP, &local_apics) < 0 ? -1 : ioctl(vm, KVM_CREATE_VCPU, 0);
    if (ioctl(vcpu, KVM_GET_SREGS, &registers) < 0)
        err(1, "make a VM");
    registers.apic_base &= ~apic_enable;
    if (ioctl(vcpu, KVM_SET_SREGS, &registers) < 0)
        err(1, "disable an APIC");
}

/*
 * The other CPUs start only now, when the patching is over, and then get all the work. Whenever a
 * CPU loads x87 state, QEMU's cpu_clear_ignne rewrites a word of CPU 0's flags, not atomically.
 * That word also says whether nested paging is on, so a guest that entered CPU 0 at that moment
 * would write to the rig's own memory.
 */
static void start_cpus(void)
{
    cpu_set_t workers;

    CPU_ZERO(&workers);
    for (unsigned cpu = 1;; cpu++) {
        char path[64];

        (void)snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/online", cpu);
        int online = open(path, O_WRONLY);
        if (online < 0)
            break;
        if (cpu == 1)
            hold_a_vm();
        if (write(online, "1", 1) != 1)
            err(1, "start CPU %u", cpu);
        close(online);
        CPU_SET(cpu, &workers);
    }
    if (CPU_COUNT(&workers) > 0 && sched_setaffinity(0, sizeof workers, &workers) < 0)
        err(1, "leave CPU 0");
}
#endif

/* The kernel panics as soon as this process ends. */
static void show_last_words(void)
{
    tcdrain(STDERR_FILENO);
}

int main(int argc, char **argv)
{
    (void)atexit(show_last_words);
#ifdef __x86_64__
    start_cpus();
#endif

    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    int signals = signalfd(-1, &blocked, SFD_CLOEXEC);

    bool uarts = argc == 3;
    int from_host = uarts ? open_uart(argv[1], PORT_16450) : open_port();
    int to_host = uarts ? open_uart(argv[2], PORT_16550A) : from_host;
    /* This process keeps the command's ends open, so reading its output never meets an end. */
    struct job_streams streams = open_streams(receive_script(from_host, to_host));
    pid_t command = fork();
    if (command == 0)
        run_script(&streams);
    if (fork() == 0)
        pass_input(from_host, streams.ours[STDIN_FILENO]);
    if (streams.ours[STDIN_FILENO] != streams.ours[STDOUT_FILENO])
        close(streams.ours[STDIN_FILENO]);

    struct rig_frame frame = {.kind = FRAME_EXIT, .length = 1};
    frame.data[0] = (uint8_t)pass_output(to_host, &streams, signals, command);
    /* That rig's shared directories are read from its disk. */
    if (uarts)
        sync();
    send_frame(to_host, &frame);
    pause();
}
