/* Packing a schedule's temporaries into one block. The largest go first, each to the lowest gap among those that are
 * alive at the same time. */
#include "tensor/function/program.h"

#include "base/bits.h"

#include <stdlib.h>

/* A buffer, together with those that then work in its memory. */
typedef struct Tenant {
  int buffer, first, last;
  size_t offset, bytes;
} Tenant;

static int larger_first(const void *a, const void *b) {
  const Tenant *first = a, *second = b;
  return first->bytes != second->bytes ? (first->bytes < second->bytes ? 1 : -1)
                                       : first->buffer - second->buffer;
}

/* The first `count` tenants are placed, and in the order of their offsets. The next joins them. */
static size_t place_next(Tenant *tenants, int count) {
  Tenant next = tenants[count];
  for (const Tenant *other = tenants; other < tenants + count && other->offset < next.offset + next.bytes;
       other++)
    if (other->first <= next.last && next.first <= other->last && other->offset + other->bytes > next.offset)
      next.offset = other->offset + other->bytes;
  for (; count > 0 && tenants[count - 1].offset > next.offset; count--)
    tenants[count] = tenants[count - 1];
  tenants[count] = next;
  return next.offset + next.bytes;
}

/* A buffer comes after its donor, so going backwards hands each lifetime's end to the first of its chain. */
static int list_tenants(const Schedule *schedule, const RegionOffset *places, Tenant *tenants) {
  const ScheduleBuffer *buffers = schedule->buffers.items;
  for (int i = schedule->buffers.count - 1; i >= 0; i--) {
    int last = (int)max64(tenants[i].last, buffers[i].last_use);
    tenants[i] =
        (Tenant){i, buffers[i].writer, last, 0, (size_t)round_up((int64_t)buffers[i].bytes, POOL_ALIGNMENT)};
    if (works_in_place(&buffers[i]))
      tenants[buffers[i].donor].last = last;
  }
  int count = 0;
  for (int i = 0; i < schedule->buffers.count; i++)
    if (places[i].region == NO_REGION && !works_in_place(&buffers[i]))
      tenants[count++] = tenants[i];
  return count;
}

kiln_status place_in_arena(const Schedule *schedule, int region, RegionOffset *places, size_t *bytes) {
  Tenant *tenants = calloc((size_t)schedule->buffers.count + 1, sizeof *tenants);
  if (!tenants)
    return out_of_host_memory();
  int count = list_tenants(schedule, places, tenants);
  qsort(tenants, (size_t)count, sizeof *tenants, larger_first);
  for (int i = 0; i < count; i++) {
    size_t end = place_next(tenants, i);
    *bytes = end > *bytes ? end : *bytes;
  }
  for (int i = 0; i < count; i++)
    places[tenants[i].buffer] = (RegionOffset){region, tenants[i].offset};
  for (int i = 0; i < schedule->buffers.count; i++)
    if (works_in_place(&schedule->buffers.items[i]))
      places[i] = places[schedule->buffers.items[i].donor];
  free(tenants);
  return KILN_OK;
}
