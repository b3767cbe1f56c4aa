thimble_unit_test(init-kept-output
    SOURCES test_kept_output.c ${PROJECT_SOURCE_DIR}/guest/init/kept_output.c LIBRARIES base)
