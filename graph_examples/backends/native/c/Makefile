# Builds the library, the example and `run` again, into build/, with another compiler.
#
#   make CC=aarch64-poky-linux-gcc AR=aarch64-poky-linux-ar
#   make CC=$NDK/toolchains/llvm/prebuilt/linux-x86_64/bin/aarch64-linux-android28-clang
#
# Run `make clean` after changing the compiler or its flags.
# src/kernels.o, where there is one, is the generated code, which needs no particular libc.

CFLAGS ?= -O2 -Wall
FLAGS := -std=gnu11 -fPIC -pthread -Iinclude -Isrc -Isrc/library -Isrc/program DEFINES
# The Cortex-A53's errata 835769 and 843419.
ifneq ($(filter aarch64%,$(shell $(CC) $(CFLAGS) -dumpmachine)),)
FLAGS += -mfix-cortex-a53-835769
LINK_FLAGS := -mfix-cortex-a53-835769 -mfix-cortex-a53-843419
endif
LIBRARY := build/libNAME_network.a
objects = $(patsubst src/%.c,build/%.o,$(wildcard $(1)))

all: $(LIBRARY) build/example build/run

$(LIBRARY): $(call objects,src/network.c src/library/*.c) $(wildcard src/kernels.o)
	rm -f $@
	$(AR) rcs $@ $^

build/example: example.c $(LIBRARY)
	$(CC) -Iinclude -pthread $(LINK_FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ -ldl

# `run` finds its data beside itself.
build/run: $(call objects,src/program/*.c src/program/*/*.c) $(LIBRARY)
	$(CC) -pthread $(LINK_FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ -ldl -lm
	ln -sf ../model.bin ../weights.bin ../golden.bin build

build/%.o: src/%.c $(wildcard include/*.h src/*.h src/*/*.h src/*/*/*.h)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

clean:
	rm -rf build

.PHONY: all clean
