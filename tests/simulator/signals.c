/* PTX's mbarrier, bar.arrive, cp.async and cp.async.bulk.tensor. */
#include "tests/simulator/hardware.h"

#include <inttypes.h>
#include <string.h>

enum { SIGNAL_BYTES = 8, BOX_ALIGNMENT = 128, LARGEST_BOX = 256, COUNT_LIMIT = 1 << 20 };

/* A phase is over once no arrival and no byte is missing. */
typedef struct Signal {
  const char *address; /* NULL for a named barrier */
  int agent;
  int arrivals, missing_arrivals, missing_bytes, phase;
  Time *gathered;  /* what this phase's arrivals knew */
  Clock released;  /* the same for the last phase */
  Thread *waiters; /* for this phase */

  /* Most threads come with the same clock as the one before. */
  Clock last_gathered, last_waiter, last_result;
} Signal;

/* `bytes` bytes of data, and zeros up to PIECE_BYTES. */
typedef struct Copy {
  char *to;
  const char *from;
  int bytes;
} Copy;

typedef struct Transfer {
  const Copy *copies;
  int count;
  Signal *signal;
  bool is_bulk; /* it counts as bytes rather than as an arrival */
} Transfer;

static Signal *new_signal(const char *address, int arrivals) {
  if (arrivals < 1 || arrivals >= COUNT_LIMIT || cluster->signals.count == MAX_SIGNALS)
    fault("signal number %d cannot count %d arrivals", cluster->signals.count, arrivals);
  Signal *signal = NEW(&cluster->arena, Signal);
  *signal = (Signal){.address = address,
                     .agent = cluster->thread_count + cluster->signals.count,
                     .arrivals = arrivals,
                     .missing_arrivals = arrivals,
                     .gathered = copy_clock(NULL),
                     .released = copy_clock(NULL)};
  PUSH(&cluster->arena, cluster->signals, signal);
  return signal;
}

/* A signal's memory holds a pointer to its state, which shows if anything overwrites it. */
void sim_initialize_signal(char *address, int arrivals) {
  sim_access_shared(address, SIGNAL_BYTES, SIGNAL_BYTES, WRITE);
  const Signal *signal = new_signal(address, arrivals);
  memcpy(address, &signal, SIGNAL_BYTES);
}

static Signal *signal_at(const SimBlock *block, const char *address, Touch access) {
  access_shared(block, address, SIGNAL_BYTES, SIGNAL_BYTES, access);
  for (int i = 0; i < cluster->signals.count; i++)
    if (cluster->signals.items[i]->address == address &&
        memcmp(address, &cluster->signals.items[i], SIGNAL_BYTES) == 0)
      return cluster->signals.items[i];
  fault("there is no signal at shared byte %td", address - cluster->shared);
}

static Signal *own_signal(const char *address) {
  return signal_at(cluster->running->block, address, READ);
}

static void count_down(Signal *signal, int arrivals, int bytes) {
  signal->missing_arrivals -= arrivals;
  signal->missing_bytes -= bytes;
  if (signal->missing_arrivals < 0 || signal->missing_bytes >= COUNT_LIMIT)
    fault("the signal at shared byte %td overflows", signal->address - cluster->shared);
  if (signal->missing_arrivals || signal->missing_bytes)
    return;
  signal->phase++;
  signal->missing_arrivals = signal->arrivals;
  signal->released = copy_clock(signal->gathered);
  signal->last_waiter = NULL;
  for (; signal->waiters; signal->waiters = signal->waiters->next_waiter)
    wake(signal->waiters);
}

static void arrive(Signal *signal, int expected_bytes) {
  const Thread *self = cluster->running;
  if (signal->last_gathered != self->clock)
    join_clock(signal->gathered, signal->last_gathered = self->clock);
  publish_agent(signal->gathered, self->id);
  count_down(signal, 1, -expected_bytes);
}

void sim_arrive(const char *address) {
  arrive(own_signal(address), 0);
}

static const SimBlock *block_of_pair(int number) {
  if (cluster->grid->cluster_size != 2 || number < 0 || number > 1)
    fault("there is no block %d of a pair", number);
  return &cluster->blocks[number];
}

void sim_arrive_in_pair(const char *address, int block) {
  arrive(signal_at(block_of_pair(block), in_block(block_of_pair(block), address), READ), 0);
}

void sim_expect_bytes(const char *address, int bytes) {
  arrive(own_signal(address), bytes);
}

static void wait_for(Signal *signal, int parity, const char *what) {
  Thread *self = cluster->running;
  while (signal->phase % 2 == parity) {
    self->next_waiter = signal->waiters;
    signal->waiters = self;
    suspend(what);
  }
  if (signal->last_waiter != self->clock) {
    Time *joined = copy_clock(signal->last_waiter = self->clock);
    join_clock(joined, signal->released);
    signal->last_result = joined;
  }
  self->clock = signal->last_result;
}

void sim_wait(const char *address, int parity) {
  if (parity != 0 && parity != 1)
    fault("%d is not a parity", parity);
  wait_for(own_signal(address), parity, "a signal");
}

void sim_meet(int barrier, int threads, int waits) {
  if (barrier < 2 || barrier >= NAMED_BARRIERS ||
      threads % cluster->grid->lanes) /* sim_barrier has 0 and 1 */
    fault("there is no named barrier %d for %d threads", barrier, threads);
  meet_warp(SITE, "a named barrier");
  Signal **named = cluster->running->block->named_barriers;
  Signal *signal = named[barrier] = named[barrier] ? named[barrier] : new_signal(NULL, threads);
  int phase = signal->phase;
  if (signal->arrivals != threads || cluster->running->phases_met[barrier] > phase)
    fault("a thread arrives at named barrier %d twice, or with another count than the rest", barrier);
  cluster->running->phases_met[barrier] = phase + 1;
  arrive(signal, 0);
  if (waits)
    wait_for(signal, phase % 2, "a named barrier");
}

bool land_transfer(void) {
  if (cluster->landed == cluster->transfers.count)
    return false;
  const Transfer *transfer = &cluster->transfers.items[cluster->landed++];
  Signal *signal = transfer->signal;
  for (const Copy *copy = transfer->copies; copy < transfer->copies + transfer->count; copy++) {
    char data[PIECE_BYTES] = {0};
    if (copy->bytes)
      memcpy(data, copy->from, (size_t)copy->bytes);
    land_piece(copy->to, data, signal->agent, transfer->is_bulk ? ENGINE_WRITE : WRITE);
  }
  publish_agent(signal->gathered, signal->agent);
  count_down(signal, !transfer->is_bulk, transfer->is_bulk ? transfer->count * PIECE_BYTES : 0);
  return true;
}

static Copy begin_copy(const SimBlock *block, char *to, const char *from, int bytes, Touch access) {
  reserve_piece(block, to, access);
  if (bytes)
    sim_access_global(from, bytes, PIECE_BYTES);
  return (Copy){to, from, bytes};
}

void sim_copy(char *shared, const char *global, int inside) {
  PUSH(&cluster->arena, cluster->running->copies,
       begin_copy(cluster->running->block, shared, global, inside ? PIECE_BYTES : 0, WRITE));
}

void sim_arrive_after_copies(const char *address) {
  Thread *self = cluster->running;
  PUSH(&cluster->arena, cluster->transfers,
       (Transfer){self->copies.items, self->copies.count, own_signal(address), false});
  self->copies.count = self->copies.capacity = 0;
}

kiln_status encode_map(const TensorMap *form, const kiln_slot *slots, EncodedMap *map) {
  *map = (EncodedMap){.form = form, .address = slots[form->address_slot].address};
  int swizzle = form->swizzle_bytes;
  if (form->rank < 1 || form->rank > MAX_MAP_RANK || (uintptr_t)map->address % PIECE_BYTES ||
      (swizzle != 32 && swizzle != 64 && swizzle != 128) ||
      form->axes[0].box * form->element_bytes != swizzle)
    return fail(KILN_ERROR_DEVICE, "a tensor map cannot have rank %d, the address %p, and rows of %d bytes",
                form->rank, (const void *)map->address, form->axes[0].box * form->element_bytes);
  for (int axis = 0; axis < form->rank; axis++) {
    int slot = form->axes[axis].size_slot, box = form->axes[axis].box;
    int64_t size = slot < 0 ? form->axes[axis].size : slots[slot].i;
    int64_t stride = axis == 0 || size == 1 ? 0 : slots[form->axes[axis].stride_slot].i * form->element_bytes;
    if (size < 1 || size > INT64_C(1) << 32 || stride < 0 || stride >> 40 || stride % PIECE_BYTES ||
        box < 1 || box > LARGEST_BOX)
      return fail(KILN_ERROR_DEVICE,
                  "axis %d of a tensor map cannot have size %" PRId64 ", stride %" PRId64 " and box %d", axis,
                  size, stride, box);
    map->sizes[axis] = size;
    map->strides[axis] = axis == 0 ? form->element_bytes : stride;
  }
  return KILN_OK;
}

/* Finds a piece of the box at the running thread's coordinates, and returns how many of its bytes are in
 * bounds. */
static int locate(const EncodedMap *map, int piece, const char **address) {
  const int32_t *corner = (const int32_t *)cluster->running->words;
  int element = piece * PIECE_BYTES / map->form->element_bytes;
  int64_t bytes = PIECE_BYTES;
  *address = map->address;
  for (int axis = 0; axis < map->form->rank; axis++) {
    int64_t position = (int64_t)corner[axis] + element % map->form->axes[axis].box;
    element /= map->form->axes[axis].box;
    if (position < 0 || position >= map->sizes[axis])
      return 0;
    if (axis == 0 && (map->sizes[0] - position) * map->strides[0] < bytes)
      bytes = (map->sizes[0] - position) * map->strides[0];
    *address += position * map->strides[axis];
  }
  return (int)bytes;
}

void sim_prefetch_map(const EncodedMap *map) {
  if (map < cluster->grid->maps || map >= cluster->grid->maps + cluster->grid->plan->tensor_map_count)
    fault("there is no tensor map at %p", (const void *)map);
}

/* Checks a bulk copy, and returns how many pieces it has. */
static int count_pieces(const char *shared, const EncodedMap *map, int rank) {
  sim_prefetch_map(map);
  const TensorMap *form = map->form;
  int column = (int32_t)cluster->running->words[0], bytes = form->element_bytes;
  if (rank != form->rank)
    fault("a bulk copy has %d coordinates for a tensor map of rank %d", rank, form->rank);
  if ((uintptr_t)shared % BOX_ALIGNMENT || (int64_t)column * bytes % PIECE_BYTES)
    fault("misaligned bulk copy: at column %d and shared byte %td", column, shared - cluster->shared);
  for (int axis = 0; axis < rank; axis++)
    bytes *= form->axes[axis].box;
  return bytes / PIECE_BYTES;
}

static void load_box(const SimBlock *block, const char *shared, const EncodedMap *map, int rank,
                     const char *address) {
  int count = count_pieces(shared, map, rank);
  Copy *copies = NEW_ARRAY(&cluster->arena, Copy, count);
  for (int i = 0; i < count; i++) {
    const char *from = NULL;
    int inside = locate(map, i, &from);
    copies[i] =
        begin_copy(block, in_block(block, swizzled(shared + i * PIECE_BYTES, map->form->swizzle_bytes)), from,
                   inside, ENGINE_WRITE);
  }
  PUSH(&cluster->arena, cluster->transfers,
       (Transfer){copies, count, signal_at(block, in_block(block, address), ENGINE_READ), true});
}

void sim_load_box(const char *shared, const EncodedMap *map, int rank, const char *address) {
  load_box(cluster->running->block, shared, map, rank, address);
}

void sim_load_box_to_pair(const char *shared, const EncodedMap *map, int rank, const char *address) {
  for (int block = 0; block < 2; block++)
    load_box(block_of_pair(block), shared, map, rank, address);
}

/* The engine writes whole pieces, even one that crosses the tensor's edge. */
void sim_store_box(const char *shared, const EncodedMap *map, int rank) {
  int count = count_pieces(shared, map, rank);
  for (int axis = 0; axis < rank; axis++)
    if ((int32_t)cluster->running->words[axis] < 0)
      fault("a bulk store starts before the tensor, on axis %d", axis);
  for (int i = 0; i < count; i++) {
    const char *to = NULL, *piece = swizzled(shared + i * PIECE_BYTES, map->form->swizzle_bytes);
    begin_reading(&cluster->running->stores, piece);
    if (!locate(map, i, &to))
      continue;
    sim_access_global(to, PIECE_BYTES, PIECE_BYTES);
    PUSH(&cluster->arena, cluster->stores,
         (Copy){(char *)to, arena_copy(&cluster->arena, piece, PIECE_BYTES, 1), PIECE_BYTES});
  }
}

void sim_await_stores(void) {
  end_reading(&cluster->running->stores);
}

void end_signals(void) {
  bool is_copying = cluster->landed < cluster->transfers.count;
  for (int i = 0; i < cluster->thread_count; i++)
    is_copying |= cluster->threads[i].copies.count || cluster->threads[i].stores.count;
  if (is_copying)
    fault("the block ends while a copy uses its shared memory");
  for (int i = 0; i < cluster->signals.count; i++) {
    const Signal *signal = cluster->signals.items[i];
    if (!signal->address && signal->missing_arrivals < signal->arrivals)
      fault("the block ends with arrivals left at a named barrier");
  }
  for (int i = 0; i < cluster->stores.count; i++)
    memcpy(cluster->stores.items[i].to, cluster->stores.items[i].from, PIECE_BYTES);
}
