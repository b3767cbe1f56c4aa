add_library(vmm_telemetry STATIC firecracker_metrics.c sink.c telemetry.c)
target_link_libraries(vmm_telemetry PUBLIC vmm_config)
