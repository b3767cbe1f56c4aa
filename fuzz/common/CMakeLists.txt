# The mutator comes with record_bytes().
add_library(fuzz_common STATIC input.c records.c)
