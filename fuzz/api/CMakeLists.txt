set(schema vmm/config/schema.c vmm/config/schema_devices.c)
thimble_fuzzer(config SOURCES fuzz_config.c LIBRARIES vmm_config
               WORDS ${schema} vmm/config/arguments.c vmm/config/machine_config.c RUNS 1000)
thimble_fuzzer(http SOURCES fuzz_http.c ${PROJECT_SOURCE_DIR}/tests/unit/api/fake_monitor.c
               LIBRARIES vmm_api WORDS ${schema} vmm/api/http.c vmm/api/routes.c RUNS 1000)
# The routes for the log and for metrics must not create the files that an input names.
wrap_functions(fuzz-http sink_open_path)
