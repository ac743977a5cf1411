/* Each byte of shared memory remembers who wrote it and who has read it since. An access that no barrier or
 * mbarrier orders after those is a race, even if this order of the threads happens to give the right
 * result. */
#include "tests/simulator/hardware.h"

#include "base/bits.h"
#include "ir/ops.h"

#include <string.h>

enum { SHARED_ALIGNMENT = 1024, SWIZZLE_ROW_BYTES = 128 };

typedef enum State { UNWRITTEN, WRITTEN, WRITTEN_ATOMICALLY, WRITTEN_ASYNC, RESERVED } State;

/* A time of 0 is before everything. */
typedef struct History {
  Time written, read[2];
  uint16_t state, writer, readers[2]; /* the last two */
  bool was_read_async[2];
} History;

struct Piece {
  ptrdiff_t offset;
  Time since;
};

static int agent_count(void) {
  return cluster->thread_count + MAX_MBARRIERS;
}

void begin_memory(void) {
  int64_t stride = round_up(cluster->grid->plan->shared_bytes, SHARED_ALIGNMENT);
  int64_t bytes = cluster->grid->cluster_size * stride;
  char *memory = NEW_ARRAY(&cluster->arena, char, bytes + SHARED_ALIGNMENT);
  cluster->shared = memory + -(uintptr_t)memory % SHARED_ALIGNMENT;
  for (int i = 0; i < cluster->grid->cluster_size; i++)
    cluster->blocks[i].shared = cluster->shared + i * stride;
  cluster->history = NEW_ARRAY(&cluster->arena, History, bytes);
  cluster->fenced = copy_clock(NULL);
  cluster->now = 1;
}

Time *copy_clock(Clock clock) {
  return clock ? arena_copy(&cluster->arena, clock, (size_t)agent_count(), sizeof *clock)
               : NEW_ARRAY(&cluster->arena, Time, agent_count());
}

void join_clock(Time *into, Clock other) {
  for (int i = 0, count = agent_count(); i < count; i++)
    into[i] = other[i] > into[i] ? other[i] : into[i];
}

void publish_agent(Time *into, int agent) {
  into[agent] = cluster->now++;
}

void order_threads(Thread *first, int count) {
  Time *joined = copy_clock(first->clock);
  for (int i = 1; i < count; i++)
    if (first[i].clock != first[i - 1].clock)
      join_clock(joined, first[i].clock);
  for (int i = 0; i < count; i++) {
    publish_agent(joined, first[i].id);
    first[i].clock = joined;
  }
}

void sim_proxy_fence(void) {
  const Thread *self = cluster->running;
  if (cluster->fenced_clock != self->clock)
    join_clock(cluster->fenced, cluster->fenced_clock = self->clock);
  publish_agent(cluster->fenced, self->id);
}

static bool is_done(int agent, Time time) {
  return time <= cluster->running->clock[agent] || agent == cluster->running->id;
}

static _Noreturn void report_race(const History *byte, bool writes, const char *other_access, int agent) {
  bool is_copy = agent >= cluster->thread_count;
  fault("race: nothing orders a %s of shared byte %td after its %s by %s %d", writes ? "write" : "read",
        byte - cluster->history, other_access, is_copy ? "a copy for mbarrier" : "thread",
        is_copy ? agent - cluster->thread_count : agent);
}

static void access_byte(History *byte, Touch access) {
  uint16_t self = (uint16_t)cluster->running->id;
  bool writes = access == WRITE || access == ATOMIC || access == ASYNC_WRITE;
  bool joins_atomics = access == ATOMIC && byte->state == WRITTEN_ATOMICALLY;
  if (byte->state == RESERVED)
    fault("race: a copy to shared byte %td is under way", byte - cluster->history);
  if (!joins_atomics && !is_done(byte->writer, byte->written))
    report_race(byte, writes, "write", byte->writer);
  if (writes) {
    for (int i = 0; i < 2; i++) {
      if (!is_done(byte->readers[i], byte->read[i]))
        report_race(byte, true, "read", byte->readers[i]);
      if (access == ASYNC_WRITE && !byte->was_read_async[i] &&
          byte->read[i] > cluster->fenced[byte->readers[i]])
        fault("no fence keeps the async proxy from overtaking a read of shared byte %td",
              byte - cluster->history);
    }
    *byte = (History){
        .state = access == ATOMIC ? WRITTEN_ATOMICALLY : WRITTEN, .written = cluster->now, .writer = self};
    return;
  }
  if (byte->state == UNWRITTEN)
    fault("nothing has written shared byte %td", byte - cluster->history);
  if (access == ASYNC_READ && byte->state == WRITTEN && byte->written > cluster->fenced[byte->writer])
    fault("no fence shows the async proxy what was written to shared byte %td", byte - cluster->history);
  if (byte->readers[0] != self) {
    byte->readers[1] = byte->readers[0];
    byte->read[1] = byte->read[0];
    byte->was_read_async[1] = byte->was_read_async[0];
  }
  byte->readers[0] = self;
  byte->read[0] = cluster->now;
  byte->was_read_async[0] = access == ASYNC_READ;
}

void access_shared(const SimBlock *block, const char *address, int bytes, int alignment, Touch access) {
  intptr_t offset = (intptr_t)address - (intptr_t)block->shared;
  if (block->ended == cluster->grid->plan->threads)
    fault("shared byte %td belongs to a block that has ended", offset);
  if (offset < 0 || offset + bytes > cluster->grid->plan->shared_bytes)
    fault("%d bytes at %td are out of bounds of the %d bytes of shared memory", bytes, offset,
          cluster->grid->plan->shared_bytes);
  if (offset % alignment)
    fault("misaligned access: shared byte %td is not at a multiple of %d", offset, alignment);
  for (int i = 0; i < bytes; i++)
    access_byte(&cluster->history[address - cluster->shared + i], access);
}

void sim_access_shared(const char *address, int bytes, int alignment, Touch access) {
  access_shared(cluster->running->block, address, bytes, alignment, access);
}

char *in_block(const SimBlock *block, const char *address) {
  return block->shared + (address - cluster->running->block->shared);
}

void reserve_piece(const SimBlock *block, const char *piece, Touch access) {
  access_shared(block, piece, PIECE_BYTES, PIECE_BYTES, access);
  for (int i = 0; i < PIECE_BYTES; i++)
    cluster->history[piece - cluster->shared + i].state = RESERVED;
}

void land_piece(char *piece, const char *data, int agent, Touch access) {
  memcpy(piece, data, PIECE_BYTES);
  for (int i = 0; i < PIECE_BYTES; i++)
    cluster->history[piece - cluster->shared + i] =
        (History){.state = access == WRITE ? WRITTEN : WRITTEN_ASYNC,
                  .written = cluster->now,
                  .writer = (uint16_t)agent};
}

void begin_reading(Reading *reading, const char *piece) {
  sim_access_shared(piece, PIECE_BYTES, PIECE_BYTES, ASYNC_READ);
  PUSH(&cluster->arena, *reading, (struct Piece){piece - cluster->shared, cluster->now++});
}

void end_reading(Reading *reading) {
  for (int i = 0; i < reading->count; i++) {
    ptrdiff_t offset = reading->items[i].offset;
    for (History *byte = &cluster->history[offset]; byte < &cluster->history[offset + PIECE_BYTES]; byte++) {
      if (byte->written > reading->items[i].since)
        fault("race: shared byte %td was written while the async proxy read it", byte - cluster->history);
      access_byte(byte, ASYNC_READ);
    }
  }
  reading->count = 0;
}

/* The address's bits from 7 up flip those from 4 up: three of them, two or one. */
char *swizzled(const char *address, int swizzle_bytes) {
  uintptr_t bits = (uintptr_t)address;
  if (!swizzle_bytes)
    return (char *)address;
  return (char *)(bits ^ (bits / SWIZZLE_ROW_BYTES % (uintptr_t)(swizzle_bytes / PIECE_BYTES)) * PIECE_BYTES);
}

void sim_access_global(const char *address, int bytes, int alignment) {
  if ((uintptr_t)address % (uintptr_t)alignment)
    fault("misaligned access: the global address %p is not a multiple of %d", (const void *)address,
          alignment);
  for (const Allocation *memory = cluster->grid->memory; memory; memory = memory->next)
    if ((uintptr_t)address - (uintptr_t)memory->start <= memory->size - (size_t)bytes)
      return;
  fault("%d bytes at %p are out of bounds of the device's memory", bytes, (const void *)address);
}

void sim_load_if(int condition, const char *address, int bytes) {
  if (!condition)
    return;
  sim_access_global(address, bytes, bytes);
  memcpy(cluster->running->words, address, (size_t)bytes);
}

void sim_store_if(int condition, char *address, int bytes) {
  if (!condition)
    return;
  sim_access_global(address, bytes, bytes);
  memcpy(address, cluster->running->words, (size_t)bytes);
}

void add_elements(kiln_type element, char *sums, const char *terms, int bytes) {
  for (int at = 0; at < bytes; at += bytes_of(element)) {
    Bits both[] = {bits_load(element, sums + at), bits_load(element, terms + at)};
    bits_store(element, sums + at, op_evaluate(OP_ADD, element, element, both));
  }
}

void sim_add_if(int condition, char *address, int bytes, kiln_type element) {
  if (!condition)
    return;
  sim_access_global(address, bytes, bytes);
  add_elements(element, address, (const char *)cluster->running->words, bytes);
}
