thimble_unit_test(unpack-jail SOURCES test_unpack_jail.c LIBRARIES importer)
wrap_functions(test-unpack-jail source_survey view_apply_landlock)
