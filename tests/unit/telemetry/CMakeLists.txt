thimble_unit_test(telemetry SOURCES test_telemetry.c LIBRARIES vmm_telemetry)
