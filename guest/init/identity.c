#include "guest/init/identity.h"

#include "base/io.h"
#include "guest/init/network.h"
#include "protocol/hex.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/random.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define DRAFT_PATH    "/etc/.thimble-draft"
#define HOSTNAME_PATH "/etc/hostname"
#define HOSTS_PATH    "/etc/hosts"
#define RESOLVER_PATH "/etc/resolv.conf"
/* Ends the lines of /etc/hosts that are ours to replace. */
#define HOSTS_MARK      " # thimble\n"
#define OUR_HOSTS_BYTES 384
#define NAME_MAX_BYTES  64

/* Held, since root can remove the file. */
static int random_fd;

int identity_prepare(struct error *err)
{
    random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    return random_fd < 0 ? error_host(err, "cannot open /dev/urandom in the guest: %m") : 0;
}

static int reseed(const char *hexadecimal, struct error *err)
{
    struct {
        int entropy_bits;
        int size_bytes;
        uint8_t bytes[PROTOCOL_ENTROPY_BYTES];
    } seed = {PROTOCOL_ENTROPY_BYTES * CHAR_BIT, PROTOCOL_ENTROPY_BYTES};

    if (!hex_parse(hexadecimal, '\0', seed.bytes, sizeof(seed.bytes)))
        return error_config(err, "the entropy is not %zu bytes in hexadecimal", sizeof(seed.bytes));
    if (ioctl(random_fd, RNDADDENTROPY, &seed) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0)
        return error_host(err, "cannot reseed the guest's random numbers: %m");
    return 0;
}

static int set_clock(uint64_t time_ns, struct error *err)
{
    struct timespec now = {(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};

    return clock_settime(CLOCK_REALTIME, &now) < 0
               ? error_host(err, "cannot set the guest's clock: %m")
               : 0;
}

static FILE *open_draft(void)
{
    FILE *draft = fopen(DRAFT_PATH, "we");

    if (!draft && errno == ENOENT && mkdir("/etc", 0755) == 0)
        draft = fopen(DRAFT_PATH, "we");
    return draft;
}

/*
 * A rename also replaces a dangling link, as many images have for resolv.conf. On a full disk the
 * old file stays: the guest must still start, so that its user can make room.
 */
static void publish_draft(FILE *draft, const char *path)
{
    bool is_whole = !ferror(draft);

    if (fclose(draft) != 0 || !is_whole || rename(DRAFT_PATH, path) < 0)
        unlink(DRAFT_PATH);
}

static void copy_foreign_hosts(FILE *draft)
{
    FILE *old = fopen(HOSTS_PATH, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    if (!old)
        return;
    while (getline(&line, &capacity, old) > 0) {
        if (!strstr(line, HOSTS_MARK))
            (void)fputs(line, draft);
    }
    (void)fclose(old);
}

/* What begins the two files. The last line of /etc/hosts is padded, so that any other fits. */
struct name_texts {
    char hostname[NAME_MAX_BYTES + sizeof("\n")];
    char hosts[OUR_HOSTS_BYTES];
};

static void format_name(struct name_texts *texts, const char *name)
{
    char address[INET6_ADDRSTRLEN];

    network_name_address(address);
    (void)snprintf(texts->hostname, sizeof(texts->hostname), "%.*s\n", NAME_MAX_BYTES, name);
    (void)snprintf(
        texts->hosts, sizeof(texts->hosts),
        "127.0.0.1\tlocalhost" HOSTS_MARK "::1\tlocalhost ip6-localhost ip6-loopback" HOSTS_MARK
        "ff02::1\tip6-allnodes" HOSTS_MARK "ff02::2\tip6-allrouters" HOSTS_MARK
        "%s\t%-*.*s" HOSTS_MARK,
        address, NAME_MAX_BYTES + INET6_ADDRSTRLEN - (int)strlen(address), NAME_MAX_BYTES, name);
}

/*
 * A new file costs a clone some 30 pages. So where a file still begins as we wrote it, and nothing
 * after that would have to move, it is changed in place.
 */
static bool overwrite(const char *path, const char *old, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    size_t old_length = strlen(old), length = strlen(text);
    char found[OUR_HOSTS_BYTES];
    ssize_t found_length = pread(fd, found, old_length + (length != old_length), 0);

    return found_length == (ssize_t)old_length && memcmp(found, old, old_length) == 0 &&
           pwrite_full(fd, text, length, 0) == 0 &&
           (length >= old_length || ftruncate(fd, (off_t)length) == 0);
}

static void replace(const char *path, const char *text, void (*add_rest)(FILE *draft))
{
    FILE *draft = open_draft();

    if (!draft)
        return;
    (void)fputs(text, draft);
    if (add_rest)
        add_rest(draft);
    publish_draft(draft, path);
}

static void write_name_files(void)
{
    static struct name_texts old; /* Empty until the guest is first named. */
    char name[NAME_MAX_BYTES + 1] = "";
    struct name_texts texts;

    gethostname(name, sizeof(name));
    format_name(&texts, name);
    if (!*old.hostname || !overwrite(HOSTNAME_PATH, old.hostname, texts.hostname))
        replace(HOSTNAME_PATH, texts.hostname, NULL);
    if (!*old.hosts || !overwrite(HOSTS_PATH, old.hosts, texts.hosts))
        replace(HOSTS_PATH, texts.hosts, copy_foreign_hosts);
    old = texts;
}

static void set_name_servers(const struct frame *request)
{
    FILE *draft = open_draft();

    if (!draft)
        return;
    for (const char *server = NULL; (server = frame_next(request, "dns", server));)
        (void)fprintf(draft, "nameserver %s\n", server);
    publish_draft(draft, RESOLVER_PATH);
}

int identity_renew(const struct frame *request, struct error *err)
{
    const char *entropy = frame_text(request, "entropy");
    uint64_t time_ns = frame_number(request, "time_ns", 0);

    if (entropy && reseed(entropy, err) < 0)
        return -1;
    return time_ns != 0 ? set_clock(time_ns, err) : 0;
}

int identity_name(const struct frame *request, struct error *err)
{
    const char *host_name = frame_text(request, "hostname");

    if (host_name && sethostname(host_name, strlen(host_name)) < 0)
        return error_config(err, "cannot name the guest \"%s\": the limit is %d bytes", host_name,
                            NAME_MAX_BYTES);
    if (network_configure(request, err) < 0)
        return -1;
    if (host_name || frame_text(request, "address"))
        write_name_files();
    if (frame_text(request, "dns"))
        set_name_servers(request);
    return 0;
}

/* An engine supplies these two, so images come without them. */
void identity_complete_etc(void)
{
    symlink("/proc/mounts", "/etc/mtab");
    mknod(RESOLVER_PATH, S_IFREG | 0644, 0);
}
