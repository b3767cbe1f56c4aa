#include "host/image/tool/scratch.h"

#include "host/common/file_helpers.h"
#include "host/common/own_paths.h"
#include "host/image/tool/draft.h"

#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

/* With less there is no room for a journal, which saves a workspace whose guest is killed. */
#define SCRATCH_MIN_BYTES (8 * MIB)
#define SCRATCH_MAX_BYTES (8192 * GIB)

#define BLOCK_LOG_KIB     2
#define BLOCK_BYTES       (KIB << BLOCK_LOG_KIB)
#define INODE_BYTES       256
#define BYTES_PER_INODE   8192
#define RESERVED_PERCENT  1
#define FLEX_GROUPS_LOG   4
#define LOST_FOUND_BLOCKS 4
#define LOST_FOUND        "lost+found"

static errcode_t begin_file_system(int fd, uint64_t size_bytes, ext2_filsys *fs)
{
    uint32_t block_count = (uint32_t)(size_bytes / BLOCK_BYTES);
    struct ext2_super_block wanted = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = BLOCK_LOG_KIB,
        .s_blocks_count = block_count,
        .s_r_blocks_count = (uint32_t)((uint64_t)block_count * RESERVED_PERCENT / 100),
        .s_inode_size = INODE_BYTES,
        .s_inodes_count = (uint32_t)(size_bytes / BYTES_PER_INODE),
        .s_log_groups_per_flex = FLEX_GROUPS_LOG,
        .s_backup_bgs = {1, UINT32_MAX}, /* The second group and the last. */
        .s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX |
                            EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                              EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
                               EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                               EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE |
                               EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
    };
    char name[16];

    /* The library takes a descriptor as a name, and closes it. */
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return errno;
    snprintf(name, sizeof(name), "%d", copy);
    return ext2fs_initialize(name, EXT2_FLAG_64BITS, &wanted, unixfd_io_manager, fs);
}

static errcode_t choose_identity(ext2_filsys fs)
{
    struct ext2_super_block *super = fs->super;

    if (getrandom(super->s_uuid, sizeof(super->s_uuid), 0) < 0 ||
        getrandom(super->s_hash_seed, sizeof(super->s_hash_seed), 0) < 0)
        return errno;
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_checksum_type = EXT2_CRC32C_CHKSUM;
    super->s_max_mnt_count = -1;
    ext2fs_init_csum_seed(fs);
    return 0;
}

/* They are empty, but need checksums. */
static errcode_t reserve_inodes(ext2_filsys fs)
{
    errcode_t code = 0;

    for (ext2_ino_t number = 1; !code && number < EXT2_FIRST_INODE(fs->super); number++) {
        char blank[INODE_BYTES] = {0};

        code = ext2fs_write_inode_full(fs, number, (struct ext2_inode *)blank, sizeof(blank));
        if (number != EXT2_ROOT_INO)
            ext2fs_inode_alloc_stats2(fs, number, +1, false);
    }
    return code;
}

static errcode_t make_first_directories(ext2_filsys fs)
{
    ext2_ino_t lost_found = EXT2_FIRST_INODE(fs->super);
    errcode_t code = ext2fs_mkdir(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, NULL);

    fs->umask = S_IRWXG | S_IRWXO;
    code = code ?: ext2fs_mkdir(fs, EXT2_ROOT_INO, lost_found, LOST_FOUND);
    for (int blocks = 1; blocks < LOST_FOUND_BLOCKS; blocks++)
        code = code ?: ext2fs_expand_dir(fs, lost_found);
    return code;
}

/* The file is sparse, so the journal and the inode tables are zeros without being written. */
static errcode_t fill_file_system(ext2_filsys fs)
{
    blk_t journal_blocks = (blk_t)ext2fs_default_journal_size(ext2fs_blocks_count(fs->super));
    errcode_t code = choose_identity(fs) ?: ext2fs_allocate_tables(fs);
    blk64_t table_blocks = ext2fs_blocks_count(fs->super) - ext2fs_free_blocks_count(fs->super);

    /* Linux would work this out at every mount. */
    fs->super->s_overhead_clusters = (uint32_t)(table_blocks + journal_blocks);
    code = code ?: reserve_inodes(fs);
    code = code ?: make_first_directories(fs);
    return code
               ?: ext2fs_add_journal_inode(fs, journal_blocks,
                                           EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
}

static errcode_t format(int fd, uint64_t size_bytes)
{
    ext2_filsys fs = NULL;
    errcode_t code = begin_file_system(fd, size_bytes, &fs);

    if (!fs)
        return code;
    code = fill_file_system(fs);
    if (!code)
        return ext2fs_close_free(&fs);
    ext2fs_free(fs);
    return code;
}

static int check_size(uint64_t size_bytes, struct error *err)
{
    if (size_bytes < SCRATCH_MIN_BYTES || size_bytes > SCRATCH_MAX_BYTES)
        return error_config(err, "a scratch disk must have from %" PRIu64 "M to %" PRIu64 "G",
                            SCRATCH_MIN_BYTES / MIB, SCRATCH_MAX_BYTES / GIB);
    return 0;
}

static int fill(int fd, const char *path, uint64_t size_bytes, struct error *err)
{
    size_bytes = align_up(size_bytes, BLOCK_BYTES);
    if (ftruncate(fd, (off_t)size_bytes) < 0)
        return error_host(err, "cannot make %s so large: %m", path);

    errcode_t code = format(fd, size_bytes);
    if (code) {
        initialize_ext2_error_table();
        return error_host(err, "cannot make a file system in %s: %s", path, error_message(code));
    }
    return 0;
}

int scratch_create(const char *path, uint64_t size_bytes, struct error *err)
{
    AUTO_CLOSE int fd = check_size(size_bytes, err) < 0 ? -1 : draft_create(path, err);

    if (fd < 0 || fill(fd, path, size_bytes, err) < 0)
        return -1;
    return draft_publish(fd, path, S_IRUSR | S_IWUSR, false, err);
}

/* The library syncs its file three times, so it is given one in memory. */
int scratch_create_temporary(const char *path, uint64_t size_bytes, struct error *err)
{
    AUTO_CLOSE int memory_fd = memfd_create("scratch", MFD_CLOEXEC);

    if (check_size(size_bytes, err) < 0 || fill(memory_fd, path, size_bytes, err) < 0)
        return -1;

    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd >= 0 && clone_file(memory_fd, fd) == 0)
        return 0;
    error_set(err, ERROR_HOST, "cannot make %s: %m", path);
    return blame_state_directory(err);
}
