thimble_fuzzer(relay SOURCES fuzz_relay.c LIBRARIES relay WORDS client/common/greeting.c)
