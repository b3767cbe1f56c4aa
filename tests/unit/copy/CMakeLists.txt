thimble_unit_test(copy SOURCES test_copy.c LIBRARIES copy)
