foreach(name flags json restore)
    thimble_unit_test(config-${name} SOURCES test_${name}.c fixture.c LIBRARIES vmm_config)
endforeach()
