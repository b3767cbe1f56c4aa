thimble_unit_test(bench-statistics SOURCES test_statistics.c LIBRARIES bench)
thimble_unit_test(bench-reading SOURCES test_reading.c LIBRARIES bench)
thimble_unit_test(bench-results SOURCES test_results.c LIBRARIES bench)
