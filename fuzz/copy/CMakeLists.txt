thimble_fuzzer(copy-out SOURCES fuzz_copy_out.c LIBRARIES copy_tar fuzz_common WORDS protocol/tree_read.c RUNS 1000)
target_link_options(fuzz-copy-out PRIVATE -Wl,--undefined=record_bytes)
