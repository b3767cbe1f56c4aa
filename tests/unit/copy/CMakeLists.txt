thimble_unit_test(copy SOURCES test_copy.c peers.c LIBRARIES copy)
thimble_unit_test(copy-interrupted SOURCES test_interrupted.c peers.c LIBRARIES copy)
wrap_functions(test-copy-interrupted openat linkat renameat)
thimble_unit_test(copy-tar SOURCES test_tar.c peers.c LIBRARIES copy_tar)
