#include "host/image/tool/skopeo.h"

#include "base/io.h"
#include "host/common/spawn.h"
#include "host/image/tool/skopeo_faults.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define DIGEST_FILE      "digest"
#define PROGRESS_STEP_NS (100 * NS_PER_MS)
#define WORDS_BYTES      (16 * KIB)
/* What a shell exits with when it cannot run a program. */
#define EXIT_NOT_FOUND 127

static _Noreturn void become_skopeo(const char *const *argv, int words_fd)
{
    int null_fd = open("/dev/null", O_RDWR);
    sigset_t none;

    dup2(null_fd, STDIN_FILENO);
    dup2(null_fd, STDOUT_FILENO);
    dup2(words_fd, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], (char *const *)argv);
    dprintf(STDERR_FILENO, "%m\n");
    _exit(EXIT_NOT_FOUND);
}

/* Skopeo shows its progress only on a terminal. Nearly all that it writes is the download. */
static void show_progress(pid_t pid, struct progress *progress)
{
    char path[sizeof("/proc/2147483647/io")], text[256] = "";

    snprintf(path, sizeof(path), "/proc/%d/io", pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *field = read_full(fd, text, sizeof(text) - 1) > 0 ? strstr(text, "wchar:") : NULL;
    if (field)
        progress->position.done_bytes = strtoull(field + strlen("wchar:"), NULL, 10);
    progress_advance(progress, 0);
}

static void block_signals(sigset_t *awaited, sigset_t *before)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};

    sigemptyset(awaited);
    sigaddset(awaited, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        struct sigaction action;

        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(awaited, endings[i]);
    }
    sigprocmask(SIG_BLOCK, awaited, before);
}

/* Returns the wait status. A signal that cuts this short is pending again afterwards. */
static int await_skopeo(pid_t pid, const sigset_t *awaited, struct image_store *store,
                        struct progress *progress)
{
    int status = 0;

    while (waitpid(pid, &status, WNOHANG) == 0) {
        int number = sigtimedwait(awaited, NULL, &(struct timespec){0, PROGRESS_STEP_NS});

        if (number < 0) {
            show_progress(pid, progress);
        } else if (number != SIGCHLD) {
            kill(pid, SIGKILL);
            waitpid(pid, &status, 0);
            progress_end(progress);
            store_close(store);
            raise(number);
            break;
        }
    }
    return status;
}

static int run_skopeo(const char *const *argv, struct image_store *store, const char *name,
                      struct progress *progress, struct error *err)
{
    AUTO_CLOSE int words_fd = memfd_create("skopeo", MFD_CLOEXEC);
    char words[WORDS_BYTES] = "";
    sigset_t awaited, before;

    if (words_fd < 0)
        return error_host(err, "cannot make a file in memory: %m");
    block_signals(&awaited, &before);
    pid_t pid = fork_tied(SIGKILL);
    if (pid == 0)
        become_skopeo(argv, words_fd);
    int status =
        pid < 0 ? spawn_failure(argv[0], err) : await_skopeo(pid, &awaited, store, progress);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (pid < 0 || status == 0)
        return status;
    if (WIFSIGNALED(status))
        return error_host(err, "skopeo ended by a signal (%s); pull again",
                          sigdescr_np(WTERMSIG(status)));

    uint64_t size_bytes = (uint64_t)lseek(words_fd, 0, SEEK_END);
    pread_full(words_fd, words, sizeof(words) - 1,
               size_bytes - min_u64(size_bytes, sizeof(words) - 1));
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND)
        return error_host(err,
                          "cannot run skopeo, which downloads images: %.*s; install your "
                          "distribution's skopeo package, as with `sudo apt install skopeo`",
                          (int)min_u64(strcspn(words, "\n"), 300), words);
    skopeo_explain(words, name, err);
    return store_explain_failure(store, err);
}

static int read_id(const char *path, char id[STORE_ID_BYTES], struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char text[sizeof(IMAGE_DIGEST_PREFIX) + IMAGE_DIGEST_DIGITS] = "";
    const char *digits =
        read_full(fd, text, sizeof(text) - 1) > 0 ? skip_prefix(text, IMAGE_DIGEST_PREFIX) : NULL;

    if (!digits || !image_has_digits(digits))
        return error_host(err, "skopeo gave no SHA-256 digest; check that `skopeo` in PATH is the "
                               "real one");
    memcpy(id, digits, STORE_ID_BYTES);
    return 0;
}

int skopeo_fetch(struct image_store *store, const char *name, struct progress *progress,
                 char id[STORE_ID_BYTES], struct error *err)
{
    char source[PATH_MAX], layout[PATH_MAX], blobs[PATH_MAX], digest[PATH_MAX];
    const char *argv[] = {"skopeo",
                          "copy",
                          "--quiet",
                          "--preserve-digests",
                          "--remove-signatures",
                          "--dest-shared-blob-dir",
                          blobs,
                          "--digestfile",
                          digest,
                          "--",
                          source,
                          layout,
                          NULL};

    if (path_format(source, err, "docker://%s", name) < 0 ||
        path_format(layout, err, "oci:%s/%s", store->directory, store->work) < 0 ||
        path_format(blobs, err, "%s/" STORE_BLOBS, store->directory) < 0 ||
        path_format(digest, err, "%s/%s/" DIGEST_FILE, store->directory, store->work) < 0)
        return -1;
    if (strchr(store->directory, ':'))
        return error_config(err,
                            "skopeo cannot write to %.600s, since that has a colon; move the cache "
                            "with THIMBLE_STATE_DIR",
                            store->directory);
    progress_begin(progress, 0, "downloading");
    return run_skopeo(argv, store, name, progress, err) < 0 ? -1 : read_id(digest, id, err);
}
