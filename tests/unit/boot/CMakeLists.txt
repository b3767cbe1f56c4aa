thimble_unit_test(cmdline SOURCES test_cmdline.c LIBRARIES boot)
thimble_unit_test(loader SOURCES test_loader.c LIBRARIES boot)
thimble_unit_test(tables SOURCES test_tables.c LIBRARIES boot)
