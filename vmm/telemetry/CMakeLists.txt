add_library(vmm_telemetry STATIC firecracker.c sink.c telemetry.c)
target_link_libraries(vmm_telemetry PUBLIC vmm_config)
