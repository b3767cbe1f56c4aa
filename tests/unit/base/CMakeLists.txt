thimble_unit_test(base SOURCES test_base.c LIBRARIES base)
thimble_unit_test(snapshot-file SOURCES test_snapshot_file.c LIBRARIES base)
