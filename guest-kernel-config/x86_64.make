# Variables for the kernel's make, one to a line.

# Linux decodes and patches every return instruction as it boots. So a function gets one epilogue,
# not a copy on each path,
KCFLAGS=--param=max-grow-copy-bb-insns=0
# and the decoder's nest of small functions is flattened.
CFLAGS_insn.o=-O3 -finline-limit=100000 -fno-conserve-stack
