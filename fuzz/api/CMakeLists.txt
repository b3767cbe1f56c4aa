thimble_fuzzer(config SOURCES fuzz_config.c LIBRARIES vmm_config RUNS 1000)
thimble_fuzzer(http SOURCES fuzz_http.c ${PROJECT_SOURCE_DIR}/tests/unit/api/fake_monitor.c
               LIBRARIES vmm_api RUNS 1000)
# The routes for the log and for metrics must not create the files that an input names.
if(TARGET fuzz-http)
    target_link_options(fuzz-http PRIVATE -Wl,--wrap=sink_open_path)
endif()
