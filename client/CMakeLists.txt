add_subdirectory(copy)
add_subdirectory(image)
