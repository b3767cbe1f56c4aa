/* What thimble-init keeps of detached commands' output. */
#include "guest/init/kept_output.h"
#include "protocol/detached_protocol.h"
#include "tests/unit/unit.h"

#define SLACK_BYTES (8 * KIB)

static char byte_at(uint64_t offset)
{
    return (char)(offset % 251);
}

/* In pieces of `piece_bytes`, which go to the two streams by turns. */
static void fill(struct kept_output *output, size_t piece_bytes, uint64_t total_bytes)
{
    AUTO_FREE char *piece = malloc(piece_bytes);

    while (output->end < total_bytes) {
        for (size_t i = 0; i < piece_bytes; i++)
            piece[i] = byte_at(output->end + i);
        kept_output_add(output, output->end / piece_bytes % 2, piece, piece_bytes);
    }
}

static const size_t piece_sizes[] = {1, 1000, 4096, 65536};

START_TEST(the_latest_bytes_are_kept_with_their_streams)
{
    struct kept_output output = {0};
    size_t piece_bytes = piece_sizes[_i], wrong = 0;

    kept_output_open(&output);
    fill(&output, piece_bytes, DETACHED_OUTPUT_BYTES + 100 * KIB);
    ck_assert_uint_le(output.end - output.start, DETACHED_OUTPUT_BYTES);
    ck_assert_uint_ge(output.end - output.start, DETACHED_OUTPUT_BYTES - SLACK_BYTES);
    for (uint64_t offset = output.start; offset < output.end;) {
        struct output_run run = kept_output_at(&output, offset);

        for (size_t i = 0; i < run.length; i++, offset++)
            wrong += run.bytes[i] != byte_at(offset) || run.is_stderr != offset / piece_bytes % 2;
    }
    ck_assert_uint_eq(wrong, 0);
    kept_output_close(&output);
}
END_TEST

START_TEST(loud_commands_share_the_total_and_spare_a_quiet_one)
{
    struct kept_output quiet = {0}, loud[8] = {0};
    uint64_t total_bytes = 0;

    kept_output_open(&quiet);
    fill(&quiet, 100, 10000);
    for (size_t i = 0; i < ARRAY_SIZE(loud); i++) {
        kept_output_open(&loud[i]);
        fill(&loud[i], 60000, 2 * DETACHED_OUTPUT_BYTES);
    }
    for (size_t i = 0; i < ARRAY_SIZE(loud); i++) {
        uint64_t kept_bytes = loud[i].end - loud[i].start;

        ck_assert_uint_ge(kept_bytes,
                          DETACHED_ALL_OUTPUT_BYTES / ARRAY_SIZE(loud) - 2 * SLACK_BYTES);
        total_bytes += kept_bytes;
        kept_output_close(&loud[i]);
    }
    ck_assert_uint_le(total_bytes, DETACHED_ALL_OUTPUT_BYTES);
    ck_assert_uint_eq(quiet.start, 0);
    kept_output_close(&quiet);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_latest_bytes_are_kept_with_their_streams, 0,
                        ARRAY_SIZE(piece_sizes));
    tcase_add_test(tests, loud_commands_share_the_total_and_spare_a_quiet_one);
}
