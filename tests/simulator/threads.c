/* A thread runs until it must wait, and then the one of lowest rank takes over. So each warp gets as far
 * ahead of the next as the kernel lets it, and copies land only when no thread can run. */
#include "tests/simulator/hardware.h"

#include <stdio.h>
#include <string.h>

_Thread_local Cluster *cluster;

void fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfail(KILN_ERROR_DEVICE, format, arguments);
  va_end(arguments);
  cluster->status =
      fail(KILN_ERROR_DEVICE, "%s (thread %d of the cluster at %d, %d, %d)", kiln_error_message(),
           cluster->running->id, cluster->index[0], cluster->index[1], cluster->index[2]);
  fiber_switch(cluster->running->fiber, &cluster->scheduler);
  __builtin_unreachable();
}

void wake(Thread *thread) {
  thread->waiting = NULL;
  cluster->ready[thread->rank / 64] |= UINT64_C(1) << thread->rank % 64;
}

static Thread *take_ready(void) {
  for (int i = 0; 64 * i < cluster->thread_count; i++) {
    uint64_t ready = cluster->ready[i];
    if (ready) {
      cluster->ready[i] &= ready - 1;
      return cluster->ranked[64 * i + __builtin_ctzll(ready)];
    }
  }
  return NULL;
}

static _Noreturn void report_deadlock(void) {
  char text[MAX_MESSAGE / 2] = "";
  size_t length = 0;
  const Thread *threads = cluster->threads;
  for (int first = 0, end = 0; first < cluster->thread_count && length < sizeof text; first = end) {
    while (end < cluster->thread_count && threads[end].waiting == threads[first].waiting)
      end++;
    length += (size_t)snprintf(text + length, sizeof text - length, "%s threads %d to %d %s%s",
                               first ? "," : "", first, end - 1, threads[first].waiting ? "wait at " : "",
                               threads[first].waiting ? threads[first].waiting : "have ended");
  }
  fault("deadlock:%s", text);
}

void suspend(const char *waiting_for) {
  Thread *self = cluster->running, *next = NULL;
  self->waiting = waiting_for;
  while (!(next = take_ready()))
    if (!land_transfer())
      report_deadlock();
  cluster->running = next;
  if (next != self)
    fiber_switch(self->fiber, next->fiber);
}

static Thread *meet(Meeting *meeting, int first, int count, const void *site, const char *instruction) {
  if (meeting->arrived && meeting->site != site)
    fault("threads that must act together are at different instructions, one of them %s", instruction);
  meeting->site = site;
  if (++meeting->arrived < count) {
    suspend(instruction);
    return NULL;
  }
  meeting->arrived = 0;
  for (Thread *thread = &cluster->threads[first]; thread < &cluster->threads[first + count]; thread++)
    if (thread != cluster->running)
      wake(thread);
  return &cluster->threads[first];
}

Thread *meet_warp(const void *site, const char *instruction) {
  int lanes = cluster->grid->lanes, warp = cluster->running->id / lanes;
  return meet(&cluster->warps[warp], warp * lanes, lanes, site, instruction);
}

Thread *meet_warpgroup(const void *site, const char *instruction) {
  int group = cluster->running->id / WARPGROUP_THREADS;
  if ((group + 1) * WARPGROUP_THREADS > cluster->thread_count)
    fault("%s needs a whole warpgroup", instruction);
  return meet(&cluster->warpgroups[group].meeting, group * WARPGROUP_THREADS, WARPGROUP_THREADS, site,
              instruction);
}

static void pass_barrier(Thread *first, int count) {
  if (!first)
    return;
  order_threads(first, count);
  wake(cluster->running); /* being last gives it no head start */
  suspend(NULL);
}

void sim_barrier(int threads) {
  SimBlock *block = cluster->running->block;
  int all = cluster->grid->plan->threads, count = threads ? threads : all;
  if (cluster->running >= block->threads + count || count > all || count % cluster->grid->lanes)
    fault("a barrier for the first %d threads cannot be used here", count);
  pass_barrier(meet(threads ? &block->role : &block->whole, block->threads->id, count, SITE, "a barrier"),
               count);
}

void sim_cluster_sync(void) {
  pass_barrier(meet(&cluster->whole, 0, cluster->thread_count, SITE, "the cluster's barrier"),
               cluster->thread_count);
}

void sim_sync_warp(void) {
  Thread *first = meet_warp(SITE, "a warp's barrier");
  if (first)
    order_threads(first, cluster->grid->lanes);
}

uint32_t sim_shuffle_xor(uint32_t word, int mask) {
  uint32_t *words = cluster->running->words;
  if (mask < 0 || mask >= cluster->grid->lanes)
    fault("a shuffle with the mask %d leaves the warp", mask);
  words[0] = word;
  Thread *lanes = meet_warp(SITE, "a shuffle");
  for (int lane = 0; lanes && lane < cluster->grid->lanes; lane++)
    lanes[lane].words[1] = lanes[lane ^ mask].words[0];
  return words[1];
}

uint64_t sim_ballot(int condition) {
  uint32_t *words = cluster->running->words;
  words[0] = (uint32_t)condition;
  Thread *lanes = meet_warp(SITE, "a ballot");
  uint64_t votes = 0;
  for (int lane = 0; lanes && lane < cluster->grid->lanes; lane++)
    votes |= (uint64_t)lanes[lane].words[0] << lane;
  for (int lane = 0; lanes && lane < cluster->grid->lanes; lane++)
    memcpy(&lanes[lane].words[1], &votes, sizeof votes);
  memcpy(&votes, &words[1], sizeof votes);
  return votes;
}

uint32_t sim_elect(void) {
  meet_warp(SITE, "elect");
  return cluster->running->id % cluster->grid->lanes == 0;
}

uint32_t sim_first_lane(uint32_t word) {
  uint32_t *words = cluster->running->words;
  words[0] = word;
  Thread *lanes = meet_warp(SITE, "a shuffle");
  for (int lane = 1; lanes && lane < cluster->grid->lanes; lane++)
    lanes[lane].words[0] = lanes[0].words[0];
  return words[0];
}

void sim_setmaxnreg(int count, int more) {
  Thread *self = cluster->running;
  if (count < 24 || count > 256 || count % 8 || (more ? count < self->registers : count > self->registers))
    fault("a thread cannot go %s from %d registers to %d", more ? "up" : "down", self->registers, count);
  self->registers = count;
  meet_warpgroup(SITE, "a change of registers");
}

/* The most that a launch can give each thread. */
static int registers_at_launch(void) {
  int even = cluster->grid->registers / cluster->grid->plan->threads / 8 * 8;
  return even < 256 ? even : 256;
}

static _Noreturn void end_cluster(void) {
  int registers = 0;
  for (int i = 0; i < cluster->thread_count; i++) {
    registers += cluster->threads[i].registers - registers_at_launch();
    if (cluster->threads[i].batches != cluster->warpgroups[i / WARPGROUP_THREADS].finished)
      fault("thread %d ends while a wgmma is running", i);
  }
  if (registers > 0)
    fault("deadlock: threads ask for %d more registers than others give up", registers);
  end_mbarriers();
  fiber_switch(cluster->running->fiber, &cluster->scheduler);
  __builtin_unreachable();
}

static void run_thread(void) {
  const Grid *grid = cluster->grid;
  Thread *self = cluster->running;
  uint32_t words[THREAD_WORDS];
  self->words = words;
  SimBlock *block = self->block;
  grid->entry(grid->slots, grid->maps, block->shared, words, (int)(self - block->threads),
              cluster->index[0] + (int)(block - cluster->blocks), cluster->index[1], cluster->index[2],
              grid->blocks[0]);
  self->words = NULL;
  block->ended++;
  if (++cluster->ended == cluster->thread_count)
    end_cluster();
  suspend(NULL);
}

static int random_below(uint64_t *state, int bound) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int)((*state >> 33) % (uint64_t)bound);
}

/* Warps come in any order, and each one's lanes in an order of their own. */
static void rank_threads(uint64_t seed) {
  int lanes = cluster->grid->lanes, warps = cluster->thread_count / lanes,
      places[MAX_THREADS / MIN_LANES] = {0};
  for (int warp = 0; warp < warps; warp++) {
    int other = random_below(&seed, warp + 1);
    places[warp] = places[other];
    places[other] = warp;
  }
  for (int warp = 0; warp < warps; warp++) {
    int flipped = random_below(&seed, lanes);
    for (int lane = 0; lane < lanes; lane++) {
      Thread *thread = &cluster->threads[warp * lanes + lane];
      thread->rank = places[warp] * lanes + (lane ^ flipped);
      cluster->ranked[thread->rank] = thread;
    }
  }
}

static void run_threads(void *seed) {
  cluster->threads = NEW_ARRAY(&cluster->arena, Thread, cluster->thread_count);
  rank_threads(*(const uint64_t *)seed);
  begin_memory();
  Clock start = copy_clock(NULL);
  for (int i = 0; i < cluster->thread_count; i++) {
    Thread *thread = &cluster->threads[i];
    thread->fiber = &cluster->fibers[i];
    if (!fiber_restart(thread->fiber, run_thread))
      arena_throw(&cluster->arena, fail(KILN_ERROR_MEMORY, "there is no memory for a thread's stack"));
    thread->id = i;
    thread->block = &cluster->blocks[i / cluster->grid->plan->threads];
    thread->block->threads = thread - i % cluster->grid->plan->threads;
    thread->clock = start;
    thread->registers = registers_at_launch();
    wake(thread);
  }
  cluster->running = take_ready();
  fiber_switch(&cluster->scheduler, cluster->running->fiber);
}

kiln_status run_cluster(const Grid *grid, const int index[3], Fiber *fibers, uint64_t seed) {
  Cluster state = {.grid = grid,
                   .index = {index[0], index[1], index[2]},
                   .fibers = fibers,
                   .thread_count = grid->cluster_size * grid->plan->threads};
  cluster = &state;
  kiln_status status = arena_run(&state.arena, run_threads, &seed);
  arena_free(&state.arena);
  cluster = NULL;
  return status == KILN_OK ? state.status : status;
}
