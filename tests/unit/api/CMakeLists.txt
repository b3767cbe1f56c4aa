foreach(name connections routes)
    thimble_unit_test(api-${name} SOURCES test_${name}.c fake_monitor.c LIBRARIES vmm_api)
endforeach()
wrap_functions(test-api-connections getpid)
