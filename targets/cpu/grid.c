/* Programs are numbered with axis 0 varying fastest. Each thread starts on an equal share of neighbouring
 * ones, so a launch that repeats finds its data in that thread's cache. It takes them a chunk at a time, and
 * when its share is gone it takes chunks of the others', which evens out programs of unequal cost. */
#include "targets/cpu/grid.h"

#include "base/bits.h"
#include "base/float_mode.h"
#include "ir/ir.h"
#include "targets/host.h"

#include <omp.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

enum {
  CYCLES_PER_CHUNK = 4000, /* less work than this does not pay for an atomic operation */
  CHUNKS_PER_SHARE = 64,
  SHARE_BYTES = 128, /* two cache lines, since processors fetch them in pairs */
  BUSY_BYTES = 4 << 20,
};

/* Each thread's part of the workspace starts with its share, and its scratch follows. */
typedef struct Share {
  _Atomic uint64_t next;
  uint64_t end;
} Share;

typedef struct Job {
  const CpuKernel *kernel;
  const kiln_slot *slots;
  const kiln_slot *later_slots; /* for each of a thread's programs but its first */
  char *workspace;
  size_t part_bytes;
  int threads;
  uint64_t chunk;
  atomic_int handovers; /* repeats OpenMP's own ordering in a form that a race detector can see */
} Job;

static Share *share_of(const Job *job, int thread) {
  return (Share *)(job->workspace + (size_t)thread * job->part_bytes);
}

static void run_programs(const Job *job, int thread, const kiln_slot **slots, uint64_t first, uint64_t end) {
  kiln_program *entry = job->kernel->entry;
  void *scratch = (char *)share_of(job, thread) + SHARE_BYTES;
  int64_t count0 = job->slots[SLOT_PROGRAMS].i;
  int64_t count1 = job->slots[SLOT_PROGRAMS + 1].i;
  int64_t pid0 = (int64_t)first % count0;
  int64_t pid1 = (int64_t)first / count0 % count1;
  int64_t pid2 = (int64_t)first / count0 / count1;
  for (uint64_t program = first; program < end; program++) {
    entry(*slots + job->kernel->first_slot, scratch, pid0, pid1, pid2);
    *slots = job->later_slots;
    if (++pid0 < count0)
      continue;
    pid0 = 0;
    if (++pid1 < count1)
      continue;
    pid1 = 0;
    pid2++;
  }
}

/* Streaming stores are not ordered with later ones. */
static void fence_stores(void) {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/* OpenMP may give fewer threads than were asked for; those that it gives then take all the shares. */
static void work(Job *job, int thread) {
  atomic_load_explicit(&job->handovers, memory_order_acquire);
  FloatMode mode = float_mode_enter();
  const kiln_slot *slots = job->slots;
  for (int i = 0; i < job->threads; i++) {
    Share *share = share_of(job, (thread + i) % job->threads);
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      uint64_t first = atomic_fetch_add_explicit(&share->next, job->chunk, memory_order_relaxed);
      if (first < share->end)
        run_programs(job, thread, &slots, first,
                     first + job->chunk < share->end ? first + job->chunk : share->end);
    }
  }
  fence_stores();
  float_mode_leave(mode);
  atomic_fetch_add_explicit(&job->handovers, 1, memory_order_release);
}

/* The team is always whole: libgomp ends the threads that a smaller one leaves out, and the next launch would
 * have to start them again. */
__attribute__((no_sanitize("thread"))) static void work_in_team(Job *job) {
#pragma omp parallel
  if (omp_get_thread_num() < job->threads)
    work(job, omp_get_thread_num());
}

/* A forked child would wait for ever on threads that it does not have. */
static void dismiss_team(void) {
  omp_pause_resource_all(omp_pause_soft);
}

static void watch_forks(void) {
  pthread_atfork(dismiss_team, NULL, NULL);
}

static void run_in_parallel(Job *job, int64_t programs) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  int64_t each = programs / job->threads;
  int64_t extra = programs % job->threads;
  job->chunk = (uint64_t)max64(ceil_div(each, CHUNKS_PER_SHARE),
                               CYCLES_PER_CHUNK / max64(job->kernel->program_work, 1));
  for (int thread = 0; thread < job->threads; thread++) {
    Share *share = share_of(job, thread);
    int64_t first = thread * each + min64(thread, extra);
    atomic_store_explicit(&share->next, (uint64_t)first, memory_order_relaxed);
    share->end = (uint64_t)(first + each + (thread < extra));
  }
  atomic_store_explicit(&job->handovers, 0, memory_order_release);
  work_in_team(job);
  atomic_load_explicit(&job->handovers, memory_order_acquire);
}

static int threads_worth_waking(int64_t programs, int program_work) {
  int64_t worth = min64(programs, min64(programs, INT32_MAX) * max64(program_work, 1) / CYCLES_PER_THREAD);
  return worth < 2 ? 1 : (int)min64(worth, omp_get_max_threads());
}

void workspace_free(Workspace *workspace) {
  if (workspace->memory)
    host_unmap(workspace->memory, (size_t)workspace->parts * workspace->part_bytes);
  *workspace = (Workspace){0};
}

/* Scratch is reserved for the deepest loops, and mostly stays untouched. So that it takes no memory then, a
 * thread's part keeps its place from one launch to the next, and only its start has huge pages. */
static kiln_status reserve(Workspace *workspace, int parts, int64_t scratch_bytes) {
  size_t part_bytes = (size_t)1 << ceil_log2(max64(SHARE_BYTES + scratch_bytes, 4096));
  if (parts <= workspace->parts && part_bytes <= workspace->part_bytes)
    return KILN_OK;
  parts = (int)max64(parts, workspace->parts);
  part_bytes = part_bytes > workspace->part_bytes ? part_bytes : workspace->part_bytes;
  void *memory = NULL;
  TRY(host_map((size_t)parts * part_bytes, &memory));
  for (int part = 0; part < parts && part_bytes > BUSY_BYTES; part++)
    madvise((char *)memory + (size_t)part * part_bytes + BUSY_BYTES, part_bytes - BUSY_BYTES,
            MADV_NOHUGEPAGE);
  workspace_free(workspace);
  *workspace = (Workspace){memory, part_bytes, parts};
  return KILN_OK;
}

kiln_status grid_run(const CpuKernel *kernel, const kiln_slot *slots, Workspace *workspace) {
  int64_t programs = slots[SLOT_PROGRAMS].i * slots[SLOT_PROGRAMS + 1].i * slots[SLOT_PROGRAMS + 2].i;
  kiln_slot later_slots[MAX_SLOTS];
  memcpy(later_slots, slots, (size_t)kernel->slot_count * sizeof *slots);
  later_slots[SLOT_CONTINUES].i = 1;
  Job job = {.kernel = kernel,
             .slots = slots,
             .later_slots = later_slots,
             .threads = threads_worth_waking(programs, kernel->program_work)};
  TRY(reserve(workspace, job.threads, (int64_t)kernel->scratch_bytes));
  job.workspace = workspace->memory;
  job.part_bytes = workspace->part_bytes;
  if (job.threads > 1) {
    run_in_parallel(&job, programs);
    return KILN_OK;
  }
  FloatMode mode = float_mode_enter();
  run_programs(&job, 0, &slots, 0, (uint64_t)programs);
  fence_stores();
  float_mode_leave(mode);
  return KILN_OK;
}
