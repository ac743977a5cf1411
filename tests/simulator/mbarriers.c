/* PTX's mbarrier, bar.arrive, cp.async and cp.async.bulk.tensor. */
#include "tests/simulator/hardware.h"

#include <inttypes.h>
#include <string.h>

enum { SIGNAL_BYTES = 8, BOX_ALIGNMENT = 128, LARGEST_BOX = 256, COUNT_LIMIT = 1 << 20 };

/* A phase is over once no arrival and no byte is missing. */
typedef struct Mbarrier {
  const char *address; /* NULL for a named barrier */
  int agent;
  int arrivals, missing_arrivals, missing_bytes, phase;
  Time *gathered;  /* what this phase's arrivals knew */
  Clock released;  /* the same for the last phase */
  Thread *waiters; /* for this phase */

  /* Most threads come with the same clock as the one before. */
  Clock last_gathered, last_waiter, last_result;
} Mbarrier;

/* `bytes` bytes of data, and zeros up to PIECE_BYTES. */
typedef struct Copy {
  char *to;
  const char *from;
  int bytes;
  const TensorMap *adding; /* if it is added to what is there, the map that gives the type */
} Copy;

typedef struct Transfer {
  const Copy *copies;
  int count;
  Mbarrier *mbarrier;
  bool is_tma; /* it counts as bytes rather than as an arrival */
} Transfer;

static Mbarrier *new_mbarrier(const char *address, int arrivals) {
  if (arrivals < 1 || arrivals >= COUNT_LIMIT || cluster->mbarriers.count == MAX_MBARRIERS)
    fault("mbarrier number %d cannot count %d arrivals", cluster->mbarriers.count, arrivals);
  Mbarrier *mbarrier = NEW(&cluster->arena, Mbarrier);
  *mbarrier = (Mbarrier){.address = address,
                         .agent = cluster->thread_count + cluster->mbarriers.count,
                         .arrivals = arrivals,
                         .missing_arrivals = arrivals,
                         .gathered = copy_clock(NULL),
                         .released = copy_clock(NULL)};
  PUSH(&cluster->arena, cluster->mbarriers, mbarrier);
  return mbarrier;
}

/* An mbarrier's memory holds a pointer to its state, which shows if anything overwrites it. */
void sim_mbarrier_init(char *address, int arrivals) {
  sim_access_shared(address, SIGNAL_BYTES, SIGNAL_BYTES, WRITE);
  const Mbarrier *mbarrier = new_mbarrier(address, arrivals);
  memcpy(address, &mbarrier, SIGNAL_BYTES);
}

static Mbarrier *mbarrier_at(const SimBlock *block, const char *address, Touch access) {
  access_shared(block, address, SIGNAL_BYTES, SIGNAL_BYTES, access);
  for (int i = 0; i < cluster->mbarriers.count; i++)
    if (cluster->mbarriers.items[i]->address == address &&
        memcmp(address, &cluster->mbarriers.items[i], SIGNAL_BYTES) == 0)
      return cluster->mbarriers.items[i];
  fault("there is no mbarrier at shared byte %td", address - cluster->shared);
}

static Mbarrier *own_mbarrier(const char *address) {
  return mbarrier_at(cluster->running->block, address, READ);
}

static void count_down(Mbarrier *mbarrier, int arrivals, int bytes) {
  mbarrier->missing_arrivals -= arrivals;
  mbarrier->missing_bytes -= bytes;
  if (mbarrier->missing_arrivals < 0 || mbarrier->missing_bytes >= COUNT_LIMIT)
    fault("the mbarrier at shared byte %td overflows", mbarrier->address - cluster->shared);
  if (mbarrier->missing_arrivals || mbarrier->missing_bytes)
    return;
  mbarrier->phase++;
  mbarrier->missing_arrivals = mbarrier->arrivals;
  mbarrier->released = copy_clock(mbarrier->gathered);
  mbarrier->last_waiter = NULL;
  for (; mbarrier->waiters; mbarrier->waiters = mbarrier->waiters->next_waiter)
    wake(mbarrier->waiters);
}

static void arrive(Mbarrier *mbarrier, int expected_bytes) {
  const Thread *self = cluster->running;
  if (mbarrier->last_gathered != self->clock)
    join_clock(mbarrier->gathered, mbarrier->last_gathered = self->clock);
  publish_agent(mbarrier->gathered, self->id);
  count_down(mbarrier, 1, -expected_bytes);
}

void sim_mbarrier_arrive(const char *address) {
  arrive(own_mbarrier(address), 0);
}

static const SimBlock *block_of_cluster(int number) {
  if (cluster->grid->cluster_size != 2 || number < 0 || number > 1)
    fault("there is no block %d of a cluster", number);
  return &cluster->blocks[number];
}

void sim_cluster_arrive(const char *address, int block) {
  arrive(mbarrier_at(block_of_cluster(block), in_block(block_of_cluster(block), address), READ), 0);
}

void sim_tma_expect_bytes(const char *address, int bytes) {
  arrive(own_mbarrier(address), bytes);
}

static void wait_for(Mbarrier *mbarrier, int parity, const char *what) {
  Thread *self = cluster->running;
  while (mbarrier->phase % 2 == parity) {
    self->next_waiter = mbarrier->waiters;
    mbarrier->waiters = self;
    suspend(what);
  }
  if (mbarrier->last_waiter != self->clock) {
    Time *joined = copy_clock(mbarrier->last_waiter = self->clock);
    join_clock(joined, mbarrier->released);
    mbarrier->last_result = joined;
  }
  self->clock = mbarrier->last_result;
}

void sim_mbarrier_wait(const char *address, int parity) {
  if (parity != 0 && parity != 1)
    fault("%d is not a parity", parity);
  wait_for(own_mbarrier(address), parity, "an mbarrier");
}

void sim_named_barrier(int barrier, int threads, int waits) {
  if (barrier < 2 || barrier >= NAMED_BARRIERS ||
      threads % cluster->grid->lanes) /* sim_barrier has 0 and 1 */
    fault("there is no named barrier %d for %d threads", barrier, threads);
  meet_warp(SITE, "a named barrier");
  Mbarrier **named = cluster->running->block->named_barriers;
  Mbarrier *mbarrier = named[barrier] = named[barrier] ? named[barrier] : new_mbarrier(NULL, threads);
  int phase = mbarrier->phase;
  if (mbarrier->arrivals != threads || cluster->running->phases_met[barrier] > phase)
    fault("a thread arrives at named barrier %d twice, or with another count than the rest", barrier);
  cluster->running->phases_met[barrier] = phase + 1;
  arrive(mbarrier, 0);
  if (waits)
    wait_for(mbarrier, phase % 2, "a named barrier");
}

bool land_transfer(void) {
  if (cluster->landed == cluster->transfers.count)
    return false;
  const Transfer *transfer = &cluster->transfers.items[cluster->landed++];
  Mbarrier *mbarrier = transfer->mbarrier;
  for (const Copy *copy = transfer->copies; copy < transfer->copies + transfer->count; copy++) {
    char data[PIECE_BYTES] = {0};
    if (copy->bytes)
      memcpy(data, copy->from, (size_t)copy->bytes);
    land_piece(copy->to, data, mbarrier->agent, transfer->is_tma ? ASYNC_WRITE : WRITE);
  }
  publish_agent(mbarrier->gathered, mbarrier->agent);
  count_down(mbarrier, !transfer->is_tma, transfer->is_tma ? transfer->count * PIECE_BYTES : 0);
  return true;
}

static Copy begin_copy(const SimBlock *block, char *to, const char *from, int bytes, Touch access) {
  reserve_piece(block, to, access);
  if (bytes)
    sim_access_global(from, bytes, PIECE_BYTES);
  return (Copy){to, from, bytes, NULL};
}

void sim_cp_async(char *shared, const char *global, int inside) {
  PUSH(&cluster->arena, cluster->running->copies,
       begin_copy(cluster->running->block, shared, global, inside ? PIECE_BYTES : 0, WRITE));
}

void sim_cp_async_arrive(const char *address) {
  Thread *self = cluster->running;
  PUSH(&cluster->arena, cluster->transfers,
       (Transfer){self->copies.items, self->copies.count, own_mbarrier(address), false});
  self->copies.count = self->copies.capacity = 0;
}

kiln_status encode_map(const TensorMap *form, const kiln_slot *slots, EncodedMap *map) {
  *map = (EncodedMap){.form = form, .address = slots[form->address_slot].address};
  int swizzle = form->swizzle_bytes, row_bytes = form->axes[0].box * form->element_bytes;
  if (form->rank < 1 || form->rank > MAX_MAP_RANK || (uintptr_t)map->address % PIECE_BYTES ||
      (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) || row_bytes % PIECE_BYTES ||
      (swizzle && row_bytes != swizzle))
    return fail(KILN_ERROR_DEVICE, "a tensor map cannot have rank %d, the address %p, and rows of %d bytes",
                form->rank, (const void *)map->address, row_bytes);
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

void sim_tma_prefetch_map(const EncodedMap *map) {
  if (map < cluster->grid->maps || map >= cluster->grid->maps + cluster->grid->plan->tensor_map_count)
    fault("there is no tensor map at %p", (const void *)map);
}

/* Checks a TMA copy, and returns how many pieces it has. */
static int count_pieces(const char *shared, const EncodedMap *map, int rank) {
  sim_tma_prefetch_map(map);
  const TensorMap *form = map->form;
  int column = (int32_t)cluster->running->words[0], bytes = form->element_bytes;
  if (rank != form->rank)
    fault("a TMA copy has %d coordinates for a tensor map of rank %d", rank, form->rank);
  if ((uintptr_t)shared % BOX_ALIGNMENT || (int64_t)column * bytes % PIECE_BYTES)
    fault("misaligned TMA copy: at column %d and shared byte %td", column, shared - cluster->shared);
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
                   inside, ASYNC_WRITE);
  }
  PUSH(&cluster->arena, cluster->transfers,
       (Transfer){copies, count, mbarrier_at(block, in_block(block, address), ASYNC_READ), true});
}

void sim_tma_load(const char *shared, const EncodedMap *map, int rank, const char *address) {
  load_box(cluster->running->block, shared, map, rank, address);
}

void sim_tma_multicast(const char *shared, const EncodedMap *map, int rank, const char *address) {
  for (int block = 0; block < 2; block++)
    load_box(block_of_cluster(block), shared, map, rank, address);
}

/* TMA writes whole pieces, even one that crosses the tensor's edge. */
static void store_box(const char *shared, const EncodedMap *map, int rank, const TensorMap *adding) {
  int count = count_pieces(shared, map, rank);
  for (int axis = 0; axis < rank; axis++)
    if ((int32_t)cluster->running->words[axis] < 0)
      fault("a TMA store starts before the tensor, on axis %d", axis);
  for (int i = 0; i < count; i++) {
    const char *to = NULL, *piece = swizzled(shared + i * PIECE_BYTES, map->form->swizzle_bytes);
    begin_reading(&cluster->running->stores, piece);
    if (!locate(map, i, &to))
      continue;
    sim_access_global(to, PIECE_BYTES, PIECE_BYTES);
    PUSH(&cluster->arena, cluster->stores,
         (Copy){(char *)to, arena_copy(&cluster->arena, piece, PIECE_BYTES, 1), PIECE_BYTES, adding});
  }
}

void sim_tma_store(const char *shared, const EncodedMap *map, int rank) {
  store_box(shared, map, rank, NULL);
}

void sim_tma_add(const char *shared, const EncodedMap *map, int rank) {
  store_box(shared, map, rank, map->form);
}

static void land_store(const Copy *store) {
  if (store->adding)
    add_elements((kiln_type)store->adding->element, store->to, store->from, PIECE_BYTES);
  else
    memcpy(store->to, store->from, PIECE_BYTES);
}

void sim_tma_wait_stores(void) {
  end_reading(&cluster->running->stores);
}

void end_mbarriers(void) {
  bool is_copying = cluster->landed < cluster->transfers.count;
  for (int i = 0; i < cluster->thread_count; i++)
    is_copying |= cluster->threads[i].copies.count || cluster->threads[i].stores.count;
  if (is_copying)
    fault("the block ends while a copy uses its shared memory");
  for (int i = 0; i < cluster->mbarriers.count; i++) {
    const Mbarrier *mbarrier = cluster->mbarriers.items[i];
    if (!mbarrier->address && mbarrier->missing_arrivals < mbarrier->arrivals)
      fault("the block ends with arrivals left at a named barrier");
  }
  for (int i = 0; i < cluster->stores.count; i++)
    land_store(&cluster->stores.items[i]);
}
