thimble_fuzzer(copy-out SOURCES fuzz_copy_out.c LIBRARIES copy)
