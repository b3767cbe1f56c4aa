add_library(vmm_api STATIC api.c http.c routes.c)
target_link_libraries(vmm_api PUBLIC vmm_config vmm_telemetry)
