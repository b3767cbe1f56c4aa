add_library(player OBJECT player.c print.c reader.c)
target_link_libraries(player PUBLIC tape)
wrap_functions(player block_drain)

thimble_tool(replay SOURCES main.c report.c LIBRARIES player)
