#include "tensor/graph/batch.h"

#include "base/bits.h"
#include "runtime/capture.h"
#include "runtime/client.h"

#include <stdlib.h>

enum {
  MIN_BATCH_SIZE = 4, /* Fewer launches take less time than sending a table does. */
  MAX_BATCH_SIZE = 256,
  MAX_ITEM_ELEMENTS = 1 << 22, /* A larger one gains nothing, and its inputs are better freed at once. */
  BATCH_TILE = 2048,
  HEAP_ALIGNMENT = 256,
};

/* The parameters of elementwise_batch. The other columns follow, and then the heaps. */
enum { BATCH_SPACE, BATCH_TILES, BATCH_FIRST_TILES, BATCH_SIZES, BATCH_COLUMNS };

enum { ITEM_AXIS = 1 << 0, ELEMENT_AXIS = 1 << 1 };

static const ScheduleArg *args_of(const Schedule *schedule, const ScheduleLaunch *launch) {
  return &schedule->args.items[launch->first_arg];
}

/* Whether a tensor of a launch with one run of elements has that axis. If not, it is one element. */
static bool has_elements_axis(const ScheduleArg *args, int index) {
  return args[index].layout.rank == args[0].layout.rank;
}

/* Finding them */

static bool is_flat(const Schedule *schedule, const ScheduleLaunch *launch) {
  const ScheduleArg *args = args_of(schedule, launch);
  if (!launch->kernel || !launch->kernel->is_elementwise)
    return false;
  int last = args[0].layout.rank - 1;
  int64_t size = layout_size(&args[0].layout);
  for (int i = 1; i < launch->arg_count; i++)
    if (args[i].buffer != NO_BUFFER && has_elements_axis(args, i) && !layout_is_dense(&args[i].layout))
      return false;
  return size == args[0].layout.shape[last] && size <= MAX_ITEM_ELEMENTS;
}

/* `seen` has, for each buffer, the latest launch so far that uses it. */
static bool depends_on_batch(const Schedule *schedule, const ScheduleLaunch *launch, int first,
                             const int *seen) {
  const ScheduleArg *args = args_of(schedule, launch);
  for (int i = 0; i < launch->arg_count; i++) {
    const ScheduleBuffer *buffer =
        args[i].buffer == NO_BUFFER ? NULL : &schedule->buffers.items[args[i].buffer];
    if (buffer &&
        (args[i].kind == SCHEDULE_READ ? buffer->writer >= first
                                       : buffer->donor != NO_BUFFER && seen[buffer->donor] >= first))
      return true;
  }
  return false;
}

static void mark_batch(Schedule *schedule, int first, int end) {
  for (int i = first; i < end && end - first >= MIN_BATCH_SIZE; i++)
    schedule->launches.items[i].batch_size = end - i;
}

void schedule_find_batches(Schedule *schedule) {
  const ScheduleLaunch *launches = schedule->launches.items;
  int count = schedule->launches.count, first = 0;
  int *seen = count >= MIN_BATCH_SIZE ? malloc((size_t)schedule->buffers.count * sizeof *seen) : NULL;
  if (!seen)
    return;
  for (int i = 0; i < schedule->buffers.count; i++)
    seen[i] = NO_LAUNCH;
  for (int i = 0; i < count; i++) {
    bool joins = i > first && i - first < MAX_BATCH_SIZE && launches[i].kernel == launches[first].kernel &&
                 is_flat(schedule, &launches[first]) && is_flat(schedule, &launches[i]) &&
                 !depends_on_batch(schedule, &launches[i], first, seen);
    if (!joins) {
      mark_batch(schedule, first, i);
      first = i;
    }
    const ScheduleArg *args = args_of(schedule, &launches[i]);
    for (int arg = 0; arg < launches[i].arg_count; arg++)
      if (args[arg].buffer != NO_BUFFER)
        seen[args[arg].buffer] = i;
  }
  mark_batch(schedule, first, count);
  free(seen);
}

/* The kernel */

typedef struct BatchRecipe {
  VirtualStep steps[MAX_VIRTUAL_STEPS];
  FusedParameter parameters[MAX_PARAMETERS];
  int step_count, parameter_count;
} BatchRecipe;

static uint8_t add_step(BatchRecipe *recipe, VirtualStep step) {
  recipe->steps[recipe->step_count] = step;
  return (uint8_t)recipe->step_count++;
}

static uint8_t load_column(BatchRecipe *recipe, int parameter, uint8_t type) {
  uint8_t column = (uint8_t)(BATCH_COLUMNS + parameter - 1);
  recipe->parameters[column] = (FusedParameter){KILN_IN, type, BATCH_SPACE, .axes = ITEM_AXIS};
  return add_step(recipe,
                  (VirtualStep){.kind = STEP_LOAD, .type = type, .parameter = column, .axes = ITEM_AXIS});
}

static uint8_t heap_of(BatchRecipe *recipe, const VirtualStep *step) {
  int heap = BATCH_COLUMNS;
  while (heap < recipe->parameter_count &&
         (recipe->parameters[heap].role != KILN_INOUT || recipe->parameters[heap].type != step->type))
    heap++;
  if (heap == recipe->parameter_count)
    recipe->parameters[recipe->parameter_count++] =
        (FusedParameter){KILN_INOUT, step->type, BATCH_SPACE, .axes = (uint8_t)step->axes};
  return (uint8_t)heap;
}

/* A tensor of one element is a part of the axis of items, where the subscript is one number. */
static uint8_t add_item_step(BatchRecipe *recipe, VirtualStep step, const ScheduleArg *args, int granule) {
  if (step.kind == STEP_SCALAR)
    return load_column(recipe, step.parameter, step.type);
  if (step.kind == STEP_LOAD || step.kind == STEP_STORE) {
    bool is_run = has_elements_axis(args, step.parameter);
    step.axes = is_run ? ELEMENT_AXIS : ITEM_AXIS;
    VirtualStep part = {.operands = {load_column(recipe, step.parameter, KILN_I64)},
                        .kind = STEP_PART,
                        .type = KILN_BOOL,
                        .operand_count = 1,
                        .axes = step.axes,
                        .granule = (uint8_t)(is_run ? granule : 1)};
    step.part = add_step(recipe, part) + 1;
    step.parameter = heap_of(recipe, &step);
  }
  return add_step(recipe, step);
}

/* Places and sizes are multiples of the granule. */
static kiln_status derive_batch(const FusedKernel *single, const ScheduleArg *args, int granule,
                                FusedKernel **batch) {
  extern const char pointwise_text[];
  static OpKernel kernel = {.text = pointwise_text, .name = "elementwise_batch", .is_untimed = true};
  BatchRecipe recipe = {.parameter_count = BATCH_COLUMNS + single->routine->parameters.count - 1};
  const Parameter *space = &single->routine->parameters.items[0];
  uint8_t renumbered[MAX_VIRTUAL_STEPS];
  for (int i = 0; i < space->steps.count; i++) {
    VirtualStep step = space->steps.items[i];
    for (int operand = 0; operand < step.operand_count; operand++)
      step.operands[operand] = renumbered[step.operands[operand]];
    renumbered[i] = add_item_step(&recipe, step, args, granule);
  }
  recipe.parameters[BATCH_SPACE] =
      (FusedParameter){KILN_IN, KILN_U8, .step_count = (uint8_t)recipe.step_count};
  recipe.parameters[BATCH_TILES].role = KILN_SCALAR;
  recipe.parameters[BATCH_FIRST_TILES].role = recipe.parameters[BATCH_SIZES].role = KILN_IN;
  return fused_kernel_create(&(KernelRecipe){&kernel, DEFINES({"WIDTH", BATCH_TILE}, {"GRANULE", granule}),
                                             recipe.steps, recipe.parameters, recipe.parameter_count},
                             batch);
}

/* Running one */

typedef struct Batch {
  const ScheduleRun *run;
  const ScheduleLaunch *items;
  int64_t count, columns, tiles;
  int granule;
  kiln_handle heap;
} Batch;

static char *address_of(const ScheduleRun *run, const ScheduleArg *arg) {
  return run->handles[arg->buffer]->address + arg->layout.offset * bytes_of(arg->type);
}

/* A graph of launches would replay the table's addresses without owning their memory. */
bool batch_can_run(const ScheduleRun *run) {
  return run->schedule->launches.items[run->finished].batch_size >= MIN_BATCH_SIZE &&
         !run->client->recording && !client_is_capturing(run->client);
}

/* The heap's size is never small, so that the code does not depend on where the pool puts the tensors. */
static void measure_heap(Batch *batch) {
  const ScheduleRun *run = batch->run;
  char *low = NULL;
  uintptr_t high = 0;
  batch->granule = VECTOR_GRANULE;
  for (int item = 0; item < batch->count; item++) {
    const ScheduleArg *args = args_of(run->schedule, &batch->items[item]);
    for (int i = 1; i < batch->items->arg_count; i++) {
      if (args[i].buffer == NO_BUFFER)
        continue;
      char *address = address_of(run, &args[i]);
      uintptr_t unit = (uintptr_t)bytes_of(args[i].type),
                bytes = unit * (uintptr_t)layout_size(&args[i].layout);
      low = !low || (uintptr_t)address < (uintptr_t)low ? address : low;
      high = (uintptr_t)address + bytes > high ? (uintptr_t)address + bytes : high;
      if (has_elements_axis(args, i) && ((uintptr_t)address | bytes) % (unit * VECTOR_GRANULE))
        batch->granule = 1;
    }
  }
  low -= (uintptr_t)low % HEAP_ALIGNMENT;
  size_t size = (size_t)1 << max64(40, ceil_log2((int64_t)(high - (uintptr_t)low)));
  batch->heap = (kiln_handle){.device = run->client->device, .address = low, .size = size, .is_sparse = true};
}

static int64_t table_entry(const Batch *batch, int item, const ScheduleArg *args, int index) {
  const ScheduleArg *arg = &args[index];
  if (arg->kind == SCHEDULE_SCALAR)
    return (int64_t)bits_cast(arg->scalar.element, arg->scalar.bits, arg->type);
  int64_t place = (int64_t)((uintptr_t)address_of(batch->run, arg) - (uintptr_t)batch->heap.address) /
                  bytes_of(arg->type);
  return has_elements_axis(args, index) ? -place / batch->granule : item - place;
}

static kiln_status send_table(Batch *batch, kiln_handle **table) {
  size_t bytes = (size_t)(batch->count * batch->columns) * sizeof(int64_t);
  int64_t *rows = malloc(bytes), *entry = rows;
  if (!rows)
    return out_of_host_memory();
  for (int item = 0; item < batch->count; item++) {
    const ScheduleArg *args = args_of(batch->run->schedule, &batch->items[item]);
    int64_t size = layout_size(&args[0].layout);
    *entry++ = batch->tiles;
    *entry++ = size / batch->granule;
    batch->tiles += ceil_div(size, BATCH_TILE);
    for (int i = 1; i < batch->items->arg_count; i++)
      *entry++ = table_entry(batch, item, args, i);
  }
  kiln_status status = kiln_handle_create_from_host(batch->run->client, rows, bytes, table);
  free(rows);
  return status;
}

/* A column of a narrow type views the low bytes of its entries. */
static kiln_status launch_batch(Batch *batch, const FusedKernel *kernel, kiln_handle *table) {
  kiln_arg args[MAX_PARAMETERS];
  int64_t numbers[MAX_PARAMETERS], space[] = {batch->count, MAX_ITEM_ELEMENTS}, none[] = {0, 0};
  args[BATCH_SPACE] = (kiln_arg){batch->run->blank, KILN_U8, 2, .shape = space, .strides = none};
  args[BATCH_TILES] = (kiln_arg){.scalar = {KILN_I64, .i = batch->tiles}};
  int count = kernel->routine->parameters.count;
  for (int i = BATCH_FIRST_TILES; i < count; i++) {
    kiln_type type = kernel->routine->parameters.items[i].declared.type;
    int64_t column = i - BATCH_FIRST_TILES, per_entry = (int64_t)sizeof(int64_t) / bytes_of(type);
    if (column < batch->columns) {
      numbers[i] = batch->columns * per_entry;
      args[i] = (kiln_arg){table, type, 1, &batch->count, &numbers[i], .offset = column * per_entry};
    } else {
      numbers[i] = (int64_t)batch->heap.size / bytes_of(type);
      args[i] = (kiln_arg){&batch->heap, type, 1, .shape = &numbers[i]};
    }
  }
  return kiln_client_execute(batch->run->client, kernel->kernel, args, (size_t)count);
}

kiln_status batch_run(ScheduleRun *run) {
  const ScheduleLaunch *first = &run->schedule->launches.items[run->finished];
  Batch batch = {run, first, first->batch_size, .columns = first->arg_count + 1};
  measure_heap(&batch);
  FusedKernel **kernel = &first->kernel->batches[batch.granule > 1];
  if (!*kernel)
    TRY(derive_batch(first->kernel, args_of(run->schedule, first), batch.granule, kernel));
  kiln_handle *table = NULL;
  TRY(send_table(&batch, &table));
  kiln_status status = launch_batch(&batch, *kernel, table);
  kiln_handle_release(table);
  return status;
}
