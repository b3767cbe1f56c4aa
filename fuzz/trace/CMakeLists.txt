thimble_fuzzer(trace SOURCES trace.c LIBRARIES player)
