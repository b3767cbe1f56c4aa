# Each device's target also drives the virtqueue, the transport and the loading of saved state.
set(session input.c session.c)
thimble_fuzzer(block SOURCES block.c ${session} LIBRARIES device_driver)
thimble_fuzzer(console SOURCES console.c ${session} LIBRARIES device_driver)
thimble_fuzzer(net SOURCES net.c policy.c ${session} LIBRARIES fake_tap)
thimble_fuzzer(vsock SOURCES vsock.c ${session} LIBRARIES device_driver)
thimble_fuzzer(egress SOURCES egress.c input.c policy.c LIBRARIES device_driver RUNS 30000)
