#include "client/image/tool/scratch.h"

#include "client/image/tool/draft.h"
#include "client/image/tool/program.h"

#include <inttypes.h>
#include <sys/stat.h>

#define BLOCK_BYTES 4096
/* With less there is no room for a journal, which saves a workspace whose guest is killed. */
#define SCRATCH_MIN_BYTES (8 * MIB)
#define SCRATCH_MAX_BYTES (8192 * GIB)

/* Named in full, so that neither the host's mke2fs.conf nor its release changes the format. */
static const char features[] =
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super2,large_file,"
    "huge_file,dir_nlink,extra_isize,metadata_csum";
/* The file is sparse, so what these leave unwritten is zeros already. */
static const char extended[] = "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0";

int scratch_create(const char *path, uint64_t size_bytes, struct error *err)
{
    struct program mke2fs;

    if (size_bytes < SCRATCH_MIN_BYTES || size_bytes > SCRATCH_MAX_BYTES)
        return error_config(err, "a scratch disk must have from %" PRIu64 "M to %" PRIu64 "G",
                            SCRATCH_MIN_BYTES / MIB, SCRATCH_MAX_BYTES / GIB);
    AUTO_CLOSE int fd = draft_create(path, err);
    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)align_up(size_bytes, BLOCK_BYTES)) < 0)
        return error_host(err, "cannot make %s so large: %m", path);

    const char *arguments[] = {
        "mke2fs", "-q", "-F", "-b",     "4096", "-I",     "256",          "-i", "8192",
        "-m",     "1",  "-O", features, "-E",   extended, PROGRAM_OUTPUT, NULL,
    };
    if (program_start(&mke2fs, arguments, "e2fsprogs", fd, err) < 0 ||
        program_finish(&mke2fs, err) < 0)
        return -1;
    return draft_publish(fd, path, S_IRUSR | S_IWUSR, false, err);
}
