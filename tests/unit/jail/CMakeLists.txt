thimble_unit_test(unpack-jail SOURCES test_unpack_jail.c LIBRARIES importer)
wrap_functions(test-unpack-jail source_survey view_apply_landlock)

thimble_unit_test(relay-jail SOURCES test_relay_jail.c LIBRARIES relay)
target_compile_definitions(test-relay-jail PRIVATE RELAY_PROGRAM="$<TARGET_FILE:thimble-relay>")
add_dependencies(test-relay-jail thimble-relay)
