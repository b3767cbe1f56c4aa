add_library(share_arena STATIC arena.c)
target_link_libraries(share_arena PUBLIC client fuzz_common)

thimble_fuzzer(share SOURCES fuzz_share.c LIBRARIES share share_arena WORDS fuzz/share/arena.c RUNS 1000)
thimble_fuzzer(changes SOURCES fuzz_changes.c LIBRARIES share_arena
               WORDS fuzz/share/arena.c host/changes/changes_receive.c protocol/tree_read.c RUNS 1000)
target_link_options(fuzz-share PRIVATE -Wl,--undefined=record_bytes)
target_link_options(fuzz-changes PRIVATE -Wl,--undefined=record_bytes)
