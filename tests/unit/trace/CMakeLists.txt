# No program can hold both the recorder and the player.
add_executable(record-sample record_sample.c)
target_link_libraries(record-sample PRIVATE recorder device_driver)
set_target_properties(record-sample PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/unit)

thimble_unit_test(replay SOURCES test_replay.c LIBRARIES player)
target_compile_definitions(test-replay PRIVATE MANUAL="${PROJECT_SOURCE_DIR}/docs/tracing.md"
    RECORD_SAMPLE="$<TARGET_FILE:record-sample>" REPLAY="$<TARGET_FILE:thimble-replay>")
add_dependencies(test-replay record-sample thimble-replay)

if(NOT THIMBLE_SANITIZE)
    add_test(NAME unit-trace-symbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${CMAKE_NM}
        $<TARGET_FILE:thimble-vmm> $<TARGET_FILE:thimble-vmm-trace>
        "$<TARGET_PROPERTY:tape,LINK_OPTIONS>"
        "$<TARGET_OBJECTS:devices_observed>;$<FILTER:$<TARGET_OBJECTS:base>,INCLUDE,egress_rule>")
    set_tests_properties(unit-trace-symbols PROPERTIES LABELS unit)
endif()
