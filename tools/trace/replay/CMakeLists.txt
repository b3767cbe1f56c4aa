add_library(player OBJECT player.c trace_print.c reader.c)
target_link_libraries(player PUBLIC tape)
wrap_functions(player block_drain)

thimble_tool(replay SOURCES main.c replay_report.c LIBRARIES player)
