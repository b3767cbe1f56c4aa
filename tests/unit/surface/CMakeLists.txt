thimble_unit_test(surface SOURCES test_surface.c LIBRARIES surface)
if(THIMBLE_ARCH STREQUAL "x86_64")
    thimble_unit_test(surface-x86 SOURCES test_x86_ranges.c LIBRARIES surface)
endif()
