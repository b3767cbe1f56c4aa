thimble_fuzzer(relay SOURCES fuzz_relay.c LIBRARIES relay WORDS host/common/greeting.c)
