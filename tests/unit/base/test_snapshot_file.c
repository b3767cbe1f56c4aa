#include "base/io.h"
#include "base/snapshot_file.h"
#include "tests/unit/unit.h"

#include <fcntl.h>

#define BLOCK SNAPSHOT_WITNESS_BYTES

static struct error err;
static struct snapshot_file file;
static uint8_t sealed[SNAPSHOT_HEADER_BYTES + 8];

static void seal(void)
{
    struct state state = {sealed, sizeof(sealed), SNAPSHOT_HEADER_BYTES};

    state_u32(&state, &(uint32_t){77});
    snapshot_file_seal(&state, &(struct snapshot_header){.id = {1}, .memory_bytes = 5 * GIB});
    ck_assert_uint_eq(state.position, sizeof(sealed));
}

START_TEST(the_checksum_is_crc_32)
{
    ck_assert_uint_eq(snapshot_crc("123456789", 9), 0xcbf43926);

    uint8_t bytes[8192];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(i * i / 7);
    ck_assert_uint_eq(snapshot_crc(bytes, sizeof(bytes)), 0xc48cbb64);
}

START_TEST(a_sealed_file_opens)
{
    uint32_t body;

    seal();
    ck_assert_int_eq(snapshot_file_parse(&file, sealed, sizeof(sealed), &err), 0);
    state_u32(&file.body, &body);
    ck_assert_uint_eq(body, 77);
    ck_assert_uint_eq(file.header.memory_bytes, 5 * GIB);
    ck_assert_uint_eq(file.body.position, file.body.size_bytes);
}

START_TEST(every_flipped_bit_and_every_cut_is_refused)
{
    seal();
    for (size_t bit = 0; bit < sizeof(sealed) * 8; bit++) {
        sealed[bit / 8] ^= BIT(bit % 8);
        ck_assert_int_eq(snapshot_file_parse(&file, sealed, sizeof(sealed), &err), -1);
        if (bit / 8 >= 16)
            assert_contains(err.message, "checksum");
        sealed[bit / 8] ^= BIT(bit % 8);
    }
    for (size_t length = 0; length < sizeof(sealed); length++) {
        ck_assert_int_eq(snapshot_file_parse(&file, sealed, length, &err), -1);
        assert_contains(err.message, "truncated");
    }
}

/* Each character is a block filled with it, '0' a block of zeros and '.' a hole. */
static int make_memory(const char *path, const char *blocks)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    char block[BLOCK];

    ck_assert_int_eq(ftruncate(fd, (off_t)strlen(blocks) * BLOCK), 0);
    for (size_t i = 0; blocks[i]; i++) {
        memset(block, blocks[i] == '0' ? 0 : blocks[i], BLOCK);
        if (blocks[i] != '.')
            ck_assert_int_eq(pwrite_full(fd, block, BLOCK, i * BLOCK), 0);
    }
    return fd;
}

START_TEST(a_diffs_zeros_count_and_its_holes_do_not)
{
    static char merged[5 * BLOCK], expected[5 * BLOCK], buffer[3000];
    int base = make_memory("base", "abc..");

    ck_assert_int_eq(snapshot_overlay(make_memory("diff", ".0x.y"), base, buffer, sizeof(buffer)),
                     0);
    pread_full(base, merged, sizeof(merged), 0);
    pread_full(make_memory("expected", "a0x.y"), expected, sizeof(expected), 0);
    ck_assert_mem_eq(merged, expected, sizeof(merged));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_checksum_is_crc_32);
    tcase_add_test(tests, a_sealed_file_opens);
    tcase_add_test(tests, every_flipped_bit_and_every_cut_is_refused);
    tcase_add_test(tests, a_diffs_zeros_count_and_its_holes_do_not);
}
