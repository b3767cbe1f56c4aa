/* Prints what a program can see and do, as lines of a name, a tab and a value. */
#include "base/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <mntent.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <pty.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#define TEXT_BYTES    4096
#define LIMIT_COLUMNS 26

static void print_words(char *text)
{
    for (const char *word; (word = strsep(&text, " \t\n"));) {
        if (*word)
            printf(" %s", word);
    }
    putchar('\n');
}

static void show_file(const char *kind, const char *name, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);
    char text[TEXT_BYTES] = "";

    printf("%s %s\t", kind, name);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        printf("%s", strerrorname_np(errno));
    print_words(text);
}

static void show_attempt(const char *name, long result)
{
    printf("can %s\t%s\n", name, result >= 0 ? "yes" : "no");
}

/* The name is what comes before `separator`, or with none the first column. */
static void show_table(const char *kind, const char *path, const char *separator)
{
    FILE *table = fopen(path, "r");
    char line[TEXT_BYTES];

    while (table && fgets(line, sizeof(line), table)) {
        size_t length = separator ? strcspn(line, separator) : LIMIT_COLUMNS - 1;

        printf("%s %.*s\t", kind, (int)length, line);
        print_words(line + length + 1);
    }
    if (table)
        (void)fclose(table);
}

static void show_mounts(void)
{
    static const char *const options[] = {"ro", "nosuid", "nodev", "noexec", "noatime"};
    FILE *table = setmntent("/proc/self/mounts", "r");

    for (const struct mntent *entry; (entry = getmntent(table));) {
        printf("mount %s\t%s", entry->mnt_dir, entry->mnt_type);
        for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
            if (hasmntopt(entry, options[i]))
                printf(" %s", options[i]);
        }
        putchar('\n');
    }
    endmntent(table);
}

static void show_directory(const char *path)
{
    DIR *directory = opendir(path);
    struct stat status;

    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_name[0] != '.' && fstatat(dirfd(directory), entry->d_name, &status, 0) == 0)
            printf("file %s/%s\t%o %u:%u %u,%u\n", path[1] ? path : "", entry->d_name,
                   status.st_mode, status.st_uid, status.st_gid, major(status.st_rdev),
                   minor(status.st_rdev));
    }
    closedir(directory);
}

static int show_sysctl(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)place;
    if (type == FTW_F && (status->st_mode & S_IWUSR) && (status->st_mode & S_IROTH))
        show_file("sysctl", path + strlen("/proc/sys/"), path);
    return 0;
}

static void show_fact(const char *name, bool is_true)
{
    printf("identity %s\t%s\n", name, is_true ? "yes" : "no");
}

static struct stat status_of(const char *path)
{
    struct stat status = {0};

    stat(path, &status);
    return status;
}

static bool listing_agrees(const char *path)
{
    DIR *directory = opendir(path);
    bool agrees = true;
    struct stat status;

    for (const struct dirent *entry; (entry = readdir(directory));)
        agrees &= fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 &&
                  status.st_ino == entry->d_ino;
    closedir(directory);
    return agrees;
}

/* /data holds `file`, `directory`, and two names of one file, all of which anybody may change. */
static void show_identity(void)
{
    struct stat root = status_of("/"), old = status_of("/data/file");

    show_fact("image files are on the root's device", old.st_dev == root.st_dev);
    show_fact("inode numbers fit in 32 bits", old.st_ino <= UINT32_MAX);
    show_fact("hard links share a number",
              status_of("/data/one").st_ino == status_of("/data/two").st_ino);
    show_attempt("make a file", mknod("/data/new", S_IFREG | 0644, 0));
    show_fact("new files are on the root's device", status_of("/data/new").st_dev == root.st_dev);
    show_attempt("change a file", truncate("/data/file", 1));
    show_fact("a changed file keeps its number", status_of("/data/file").st_ino == old.st_ino);
    show_fact("listings give the same numbers", listing_agrees("/data"));
    show_attempt("link a file", link("/data/new", "/data/link"));
    show_attempt("set an attribute", setxattr("/data/new", "user.a", "b", 1, 0));
    show_attempt("rename a directory of the image", rename("/data/directory", "/data/moved"));
}

static void show_rights(void)
{
    struct sockaddr_in http = {.sin_family = AF_INET, .sin_port = htons(80)};
    int master, slave;

    show_attempt("listen on port 80",
                 bind(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&http, sizeof(http)));
    show_attempt("ping", socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP));
    show_attempt("open a raw socket", socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
    show_attempt("open a terminal", openpty(&master, &slave, NULL, NULL, NULL));
    show_attempt("open stdout again", open("/dev/stdout", O_WRONLY));
    show_attempt("share memory", open("/dev/shm/a", O_CREAT | O_RDWR, 0600));
    show_attempt("make a message queue", mq_open("/a", O_CREAT | O_RDWR, 0600, NULL));
    show_attempt("see its message queue", access("/dev/mqueue/a", F_OK));
    show_attempt("write to /tmp", open("/tmp/a", O_CREAT | O_RDWR, 0600));
    show_attempt("write to /etc/hosts", open("/etc/hosts", O_WRONLY));
    show_attempt("give a file away", chown("/data/new", 5, 5));
    show_attempt("set a sysctl", open("/proc/sys/net/core/somaxconn", O_WRONLY));
    show_attempt("mount", mount("tmpfs", "/tmp", "tmpfs", 0, NULL));
}

int main(void)
{
    static const char *const etc[] = {"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"};

    show_mounts();
    show_directory("/");
    show_directory("/dev");
    show_directory("/etc");
    for (size_t i = 0; i < ARRAY_SIZE(etc); i++)
        show_file("text", etc[i], etc[i]);
    show_table("limit", "/proc/self/limits", NULL);
    show_table("process", "/proc/self/status", ":");
    show_file("process", "oom_score_adj", "/proc/self/oom_score_adj");
    printf("process is PID 1\t%d\nprocess leads its session\t%d\n", getpid() == 1,
           getsid(0) == getpid());
    for (char **variable = environ; *variable; variable++)
        printf("env %.*s\t%s\n", (int)strcspn(*variable, "="), *variable, strchr(*variable, '='));
    nftw("/proc/sys", show_sysctl, 16, FTW_PHYS);
    show_identity();
    show_rights();
    return 0;
}
