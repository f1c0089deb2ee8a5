// A plugin for qemu 7.2 that counts how often each block of guest code runs in a span.
// One call of getppid() opens a span and the next closes it. Each span's blocks are added to the
// file $BLOCKS, one a line: the span's number, the count, the address and the instructions' bytes.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no header for plugins.
typedef uint64_t plugin_id;
size_t qemu_plugin_tb_n_insns(const void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
const void *qemu_plugin_insn_data(const void *);
void qemu_plugin_register_vcpu_tb_exec_inline(void *, int, void *, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, void *));
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t));
int qemu_plugin_version = 1;

enum { INLINE_ADD_U64 = 0, GETPPID = 173, INSTRUCTION_BYTES = 4 };

struct block {
  struct block *next;
  uint64_t count, address;
  size_t size;
  uint8_t code[];
};
static struct block *blocks;

static void on_translation(plugin_id plugin, void *translated) {
  size_t length = qemu_plugin_tb_n_insns(translated);
  struct block *block = calloc(1, sizeof *block + INSTRUCTION_BYTES * length);
  for (size_t i = 0; i < length; i++) {
    const void *instruction = qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, i));
    memcpy(block->code + INSTRUCTION_BYTES * i, instruction, INSTRUCTION_BYTES);
  }
  block->address = qemu_plugin_tb_vaddr(translated);
  block->size = INSTRUCTION_BYTES * length;
  block->next = blocks;
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_inline(translated, INLINE_ADD_U64, &block->count, 1);
}

static void write_span(unsigned span) {
  FILE *file = fopen(getenv("BLOCKS"), "a");
  if (!file) abort();
  for (struct block *block = blocks; block; block = block->next) {
    if (!block->count) continue;
    fprintf(file, "%u %lu %lu ", span, block->count, block->address);
    for (size_t i = 0; i < block->size; i++) fprintf(file, "%02x", block->code[i]);
    fputc('\n', file);
  }
  fclose(file);
}

static void on_syscall(plugin_id plugin, unsigned cpu, int64_t number) {
  static unsigned markers;
  if (number != GETPPID) return;
  if (markers % 2) write_span(markers / 2);
  for (struct block *block = blocks; block; block = block->next) block->count = 0;
  markers++;
}

int qemu_plugin_install(plugin_id plugin, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
  return 0;
}
