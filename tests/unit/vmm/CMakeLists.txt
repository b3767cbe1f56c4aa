if(THIMBLE_ARCH STREQUAL "x86_64")
    thimble_unit_test(x86 SOURCES test_x86.c LIBRARIES vmm_machine)
    thimble_unit_test(x86-hosts SOURCES test_x86_hosts.c x86_hosts.c LIBRARIES vmm_machine)
endif()
