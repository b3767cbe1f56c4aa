/*
 * Keeps writing and checking a pattern in memory and on a disk, for the tests of migration:
 *
 *     churn MEMORY-MIB PAGES-PER-TURN [DISK DISK-MIB]
 *
 * A turn comes each millisecond. It checks and rewrites that many pages, and every tenth also one
 * block of the disk. It prints "ready" once all is filled. At SIGUSR1 it checks every byte, and
 * prints "right TURNS GAP", where GAP is the longest time between turns since the last such line,
 * in microseconds. It exits at the first wrong byte.
 */
#include "base/util.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#define PAGE_BYTES      4096
#define PAGE_WORDS      (PAGE_BYTES / sizeof(uint64_t))
#define TURNS_PER_BLOCK 10

/* Memory if `fd` is -1. */
struct churned {
    int fd;
    uint64_t page_count;
    uint64_t *words;
    uint32_t *versions;
};

static volatile sig_atomic_t is_asked;

static void take_signal(int number)
{
    (void)number;
    is_asked = true;
}

static uint64_t *words_of(const struct churned *area, uint64_t page)
{
    return area->words + (area->fd < 0 ? page * PAGE_WORDS : 0);
}

/* Every eighth version of a page is zeros. */
static uint64_t word_of(const struct churned *area, uint64_t page)
{
    uint32_t version = area->versions[page];

    return version % 8 == 0 ? 0 : (page << 32 | version) * UINT64_C(0x9e3779b97f4a7c15);
}

static void check(const struct churned *area, uint64_t page)
{
    uint64_t *words = words_of(area, page), expected = word_of(area, page);

    if (area->fd >= 0 && pread(area->fd, words, PAGE_BYTES, (off_t)page * PAGE_BYTES) < 0)
        err(1, "read");
    for (size_t i = 0; i < PAGE_WORDS; i++) {
        if (words[i] != expected)
            errx(1, "page %ju of %s is wrong", (uintmax_t)page, area->fd < 0 ? "memory" : "disk");
    }
}

static void rewrite(struct churned *area, uint64_t page)
{
    area->versions[page]++;

    uint64_t *words = words_of(area, page), word = word_of(area, page);
    for (size_t i = 0; i < PAGE_WORDS; i++)
        words[i] = word;
    if (area->fd >= 0 && pwrite(area->fd, words, PAGE_BYTES, (off_t)page * PAGE_BYTES) < 0)
        err(1, "write");
}

/* A disk starts as zeros, and is left so. */
static struct churned make_area(int fd, const char *mib)
{
    uint64_t page_count = strtoull(mib, NULL, 10) * MIB / PAGE_BYTES;
    struct churned area = {fd, page_count,
                           aligned_alloc(PAGE_BYTES, (fd < 0 ? page_count : 1) * PAGE_BYTES),
                           calloc(page_count + 1, sizeof(*area.versions))};

    if (!area.words || !area.versions)
        errx(1, "out of memory");
    for (uint64_t page = 0; fd < 0 && page < page_count; page++)
        rewrite(&area, page);
    return area;
}

static void churn(struct churned *area)
{
    uint64_t page = (uint64_t)random() % area->page_count;

    check(area, page);
    rewrite(area, page);
}

static void check_all(const struct churned *area)
{
    for (uint64_t page = 0; page < area->page_count; page++)
        check(area, page);
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 5)
        errx(2, "usage: churn MEMORY-MIB PAGES-PER-TURN [DISK DISK-MIB]");

    int fd = argc == 5 ? open(argv[3], O_RDWR | O_DIRECT) : -1;
    if (argc == 5 && fd < 0)
        err(1, "%s", argv[3]);

    struct churned memory = make_area(-1, argv[1]), disk = {-1};
    uint64_t pages_per_turn = strtoull(argv[2], NULL, 10), gap_ns = 0;
    if (fd >= 0)
        disk = make_area(fd, argv[4]);
    signal(SIGUSR1, take_signal);
    dprintf(STDOUT_FILENO, "ready\n");

    for (uint64_t turn = 1, last_ns = monotonic_ns();; turn++) {
        for (uint64_t i = 0; i < pages_per_turn; i++)
            churn(&memory);
        if (fd >= 0 && turn % TURNS_PER_BLOCK == 0)
            churn(&disk);
        usleep(1000);
        gap_ns = max_u64(gap_ns, monotonic_ns() - last_ns);
        if (is_asked) {
            is_asked = false;
            check_all(&memory);
            check_all(&disk);
            dprintf(STDOUT_FILENO, "right %ju %ju\n", (uintmax_t)turn,
                    (uintmax_t)(gap_ns / NS_PER_US));
            gap_ns = 0;
        }
        last_ns = monotonic_ns();
    }
}
