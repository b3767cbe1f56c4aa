if(THIMBLE_ARCH STREQUAL "x86_64")
    thimble_unit_test(x86 SOURCES test_x86.c LIBRARIES vmm_machine)
endif()
