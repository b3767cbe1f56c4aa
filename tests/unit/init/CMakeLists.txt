thimble_unit_test(init-kept-output
    SOURCES test_kept_output.c ${PROJECT_SOURCE_DIR}/guest/init/kept_output.c LIBRARIES base)
thimble_unit_test(init-pressure-spell
    SOURCES test_pressure_spell.c ${PROJECT_SOURCE_DIR}/guest/init/pressure_spell.c LIBRARIES base)
