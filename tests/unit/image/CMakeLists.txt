thimble_unit_test(image SOURCES fixtures.c test_archives.c test_containers.c test_image_files.c
                  test_image.c test_squash.c LIBRARIES importer)
target_compile_definitions(test-image PRIVATE IMAGE_TOOL="$<TARGET_FILE:thimble-image>")
add_dependencies(test-image thimble-image)
