thimble_unit_test(client-config SOURCES test_config.c LIBRARIES client)
thimble_unit_test(client-process SOURCES test_process.c LIBRARIES client)
thimble_unit_test(client-files SOURCES test_files.c LIBRARIES client)
thimble_unit_test(client-copy-errors SOURCES test_copy_errors.c LIBRARIES client)
