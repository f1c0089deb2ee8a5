// A qemu 7.2 plugin: a board's data caches, under one thread or several.
//
// Each guest thread is a core with an L1 and an inclusive L2. They share a victim L3, and take lines
// from each other's L2. All are LRU, and indexed by a hash of the page, as physical memory would be.
// Threads run one at a time, the one with the earliest clock first, so a busy host does not decide
// who gets which task. A clock counts instructions, and spinning counts too.
//
// The guest calls getppid() four times: to instrument, to start a warming run, to start the measured
// run, and to end it. The end writes the totals to $CACHES as JSON.
// $L1_KB, $L2_KB and $L3_KB give the sizes.
// Not seen: prefetches of either kind, `dc zva`, instruction fetches, TLBs and the kernel.
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint64_t id, u64;
size_t qemu_plugin_tb_n_insns(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
const void *qemu_plugin_insn_data(const void *);
bool qemu_plugin_mem_is_store(uint32_t);
void qemu_plugin_reset(id, void (*)(id));
void qemu_plugin_register_vcpu_tb_trans_cb(id, void (*)(id, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, u64, void *), int, int, void *);
void qemu_plugin_register_vcpu_syscall_cb(id, void (*)(id, unsigned, int64_t, u64, u64));
void qemu_plugin_register_vcpu_syscall_ret_cb(id, void (*)(id, unsigned, int64_t, int64_t));
int qemu_plugin_version = 1;

enum { CORES = 16, LINE = 64, DIRTY = 1, FUTEX = 98, GETPPID = 173, READ_AND_WRITE = 3 };
enum { NOBODY = -1, QUANTUM = 10000 };  // A thread's turn, in instructions.
enum { PAGE_BITS = 8 };  // A Raspberry Pi 5's page is 16 KB, or this power of two in lines.

// An entry is a line's number, doubled, plus DIRTY. Zero is empty. A set's first is its newest.
struct cache { u64 *entries, sets; int ways; };
static struct core {
  struct cache l1, l2;
  u64 clock, until, last_read, last_written;
  bool ready, waking;
  pthread_cond_t turn;
} cores[CORES];
static struct cache l3;
static struct { u64 l2_misses, reads, writes; } n;
static u64 began;
static volatile int running = NOBODY, used, woken;
static volatile bool active;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct cache make(const char *setting, int ways) {
  u64 lines = atoll(getenv(setting)) * 1024 / LINE;
  u64 sets = lines ? 1ull << (63 - __builtin_clzl(lines / ways)) : 0;  // An odd size gets more ways.
  return (struct cache){calloc(lines + 1, 8), sets, sets ? lines / sets : 0};
}
static inline u64 *set_of(struct cache *c, u64 line) { return c->entries + (line & c->sets - 1) * c->ways; }
static inline u64 *find(struct cache *c, u64 line) {
  if (!c->sets) return NULL;
  u64 *set = set_of(c, line);
  for (int way = 0; way < c->ways; way++)
    if (set[way] >> 1 == line) return set + way;
  return NULL;
}
static inline void promote(u64 *set, u64 *at, u64 entry) {
  for (; at > set; at--) at[0] = at[-1];
  *set = entry;
}
static u64 take(struct cache *c, u64 line) {
  u64 *at = find(c, line);
  if (!at) return 0;
  u64 entry = *at, *last = set_of(c, line) + c->ways - 1;
  for (; at < last; at++) at[0] = at[1];
  *last = 0;
  return entry;
}
static u64 insert(struct cache *c, u64 entry) {  // Returns what it pushes out.
  if (!c->sets) return entry;
  u64 *set = set_of(c, entry >> 1), victim = set[c->ways - 1];
  promote(set, set + c->ways - 1, entry);
  return victim;
}
static inline u64 physical(u64 line) {
  u64 page = (line >> PAGE_BITS) * 0x9E3779B97F4A7C15;
  page = (page ^ page >> 32) * 0xD6E8FEB86659FD93;
  return (page >> 16 | 1ull << 48) << PAGE_BITS | (line & (1 << PAGE_BITS) - 1);
}

static void miss_l2(struct core *core, u64 line) {
  n.l2_misses++;
  u64 entry = take(&l3, line);
  for (struct core *other = cores; !entry && other < cores + used; other++)
    if (other != core && find(&other->l2, line)) entry = line << 1;
  if (!entry) entry = line << 1, n.reads++;  // A store reads its line too.
  u64 victim = insert(&core->l2, entry);
  if (!victim) return;
  take(&core->l1, victim >> 1);
  if (insert(&l3, victim | take(&l3, victim >> 1)) & DIRTY) n.writes++;
}

static void accessed(unsigned cpu, uint32_t info, u64 address, void *unused) {
  if (running != (int)cpu) return;
  struct core *core = cores + cpu;
  u64 virtual = address / LINE;
  bool store = qemu_plugin_mem_is_store(info);
  if (virtual == (store ? core->last_written : core->last_read)) return;
  core->last_read = virtual, core->last_written = store ? virtual : 0;
  u64 line = physical(virtual), *at = find(&core->l1, line);
  if (at) promote(set_of(&core->l1, line), at, *at);
  else {
    if ((at = find(&core->l2, line))) promote(set_of(&core->l2, line), at, *at);
    else miss_l2(core, line);
    insert(&core->l1, line << 1);
  }
  if (!store) return;
  *find(&core->l2, line) |= DIRTY;
  take(&l3, line);
  for (struct core *other = cores; other < cores + used; other++)
    if (other != core && take(&other->l2, line)) take(&other->l1, line);
}

static void choose(void) {  // With the lock held.
  int next = NOBODY;
  for (int cpu = 0; cpu < used; cpu++)
    if (cores[cpu].ready && (next == NOBODY || cores[cpu].clock < cores[next].clock)) next = cpu;
  running = next;
  if (next == NOBODY) return;
  cores[next].until = cores[next].clock + QUANTUM, cores[next].last_read = cores[next].last_written = 0;
  pthread_cond_signal(&cores[next].turn);
}
static void join(unsigned cpu) {  // With the lock held. A thread that slept wakes at the present.
  static u64 present;
  if (cpu >= CORES) abort();
  if (running != NOBODY) present = cores[running].clock;
  for (int other = 0; running == NOBODY && other < used; other++)
    if (cores[other].clock > present) present = cores[other].clock;
  if (cores[cpu].clock < present) cores[cpu].clock = present;
  if ((int)cpu >= used) used = cpu + 1;
  cores[cpu].ready = true;
}

static void executed(unsigned cpu, void *length) {
  if (!active) return;
  struct core *core = cores + cpu;
  if (running != (int)cpu || core->clock >= core->until) {
    pthread_mutex_lock(&lock);
    if (!core->ready) join(cpu);
    if (running == (int)cpu || running == NOBODY) choose();
    while (active && running != (int)cpu) pthread_cond_wait(&core->turn, &lock);
    pthread_mutex_unlock(&lock);
  }
  core->clock += (u64)length;
}

static void translated(id plugin, void *code) {
  size_t length = qemu_plugin_tb_n_insns(code);
  qemu_plugin_register_vcpu_tb_exec_cb(code, executed, 0, (void *)length);
  for (size_t i = 0; i < length; i++) {
    void *instruction = qemu_plugin_tb_get_insn(code, i);
    if ((*(const uint32_t *)qemu_plugin_insn_data(instruction) & 0x0A000000) == 0x08000000)
      qemu_plugin_register_vcpu_mem_cb(instruction, accessed, 0, READ_AND_WRITE, NULL);
  }
}

static void report(unsigned cpu) {
  FILE *out = fopen(getenv("CACHES"), "w");
  fprintf(out, "{\"span\":%lu,\"l2_miss_bytes\":%lu,\"dram_bytes\":%lu}\n", cores[cpu].clock - began,
          n.l2_misses * LINE, (n.reads + n.writes) * LINE);
  fclose(out);
}

static void listen(id plugin);
static void instrument(id plugin) { listen(plugin), qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated); }

static void called(id plugin, unsigned cpu, int64_t number, u64 first, u64 second) {
  static int markers;
  if (number == FUTEX && active) {
    int operation = second & 15;
    pthread_mutex_lock(&lock);
    if ((cores[cpu].waking = operation == 1)) woken = 0;
    if (operation == 0 || operation == 9) {
      cores[cpu].ready = false;
      if (running == (int)cpu) choose();
    }
    pthread_mutex_unlock(&lock);
  }
  if (number != GETPPID) return;
  switch (markers++) {
    case 0: qemu_plugin_reset(plugin, instrument); break;
    case 1: active = true; break;
    case 2: memset(&n, 0, sizeof n), began = cores[cpu].clock; break;
    case 3:
      report(cpu);
      pthread_mutex_lock(&lock);
      active = false, running = NOBODY;
      for (int other = 0; other < used; other++) pthread_cond_signal(&cores[other].turn);
      pthread_mutex_unlock(&lock);
  }
}

// A thread that wakes others waits until they have joined, so that the host's delays cost them nothing.
static void returned(id plugin, unsigned cpu, int64_t number, int64_t result) {
  if (number != FUTEX || !active) return;
  pthread_mutex_lock(&lock);
  if (!cores[cpu].ready) {
    join(cpu), woken++;
    if (running == NOBODY) choose();
  }
  pthread_mutex_unlock(&lock);
  for (int tries = 0; cores[cpu].waking && woken < result && tries < 5000; tries++) usleep(100);
}

static void listen(id plugin) {
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
  qemu_plugin_register_vcpu_syscall_ret_cb(plugin, returned);
}

int qemu_plugin_install(id plugin, const void *info, int argc, char **argv) {
  for (struct core *core = cores; core < cores + CORES; core++) {
    core->l1 = make("L1_KB", 4), core->l2 = make("L2_KB", 8);
    pthread_cond_init(&core->turn, NULL);
  }
  l3 = make("L3_KB", 16);
  listen(plugin);
  return 0;
}
