#include "tensor/ops/strips.h"

#include "base/bits.h"

enum { TILE_ELEMENTS = 1024, MAX_TENSORS = 3, SHORT_AXIS = 8, WIDEST_ROW = 256, LONGEST_STRIP = 128 };

/* The lanes follow memory, unless that axis is short and the other is longer. Where a gather is scalar code,
 * one that strides through the channels is far cheaper than one that checks each lane's column. */
bool tiles_by_channel(const OpCall *op, const kiln_tensor *result, bool has_phases) {
  if (!op_ok(op))
    return false;
  int64_t channels = result->layout.shape[1], width = result->layout.shape[result->layout.rank - 1];
  if (is_channels_last(result))
    return channels >= min64(SHORT_AXIS, width);
  return width < min64(SHORT_AXIS / 2, channels) ||
         (!has_phases && op->device->has_fast_scalars && channels >= SHORT_AXIS);
}

typedef struct StripTile {
  int64_t channels, width, rows;
} StripTile;

static int64_t pow2_between(int64_t size, int64_t least, int64_t most) {
  return min64(INT64_C(1) << ceil_log2(max64(size, least)), most);
}

static StripTile choose_tile(const DeviceTraits *device, int64_t channels, int64_t width, Strips strips) {
  if (strips.by_channel) {
    int64_t lanes = lanes_for(channels);
    /* A CPU takes a slow path for each column past a row's end, so its tiles are narrow. */
    int64_t most = TILE_ELEMENTS / lanes;
    if (device->has_fast_scalars)
      return (StripTile){lanes, max64(most / 2, SHORT_AXIS), 2 * strips.rows};
    return (StripTile){lanes, width <= SHORT_AXIS ? min64(most, SHORT_AXIS) : most, strips.rows};
  }
  /* A prefetcher is best served by whole rows of few planes, from the top to the bottom. */
  if (device->prefetches) {
    int64_t lanes = pow2_between(width, SHORT_AXIS, WIDEST_ROW);
    return (StripTile){lanes <= 32 ? 4 : 1, lanes, LONGEST_STRIP};
  }
  int64_t lanes = lanes_for(width);
  return (StripTile){TILE_ELEMENTS / lanes / (strips.phases > 2 ? 2 : 1), lanes, strips.rows};
}

/* Makes the samples further channels, if that copies none of the volumes. */
static void merge_samples(OpCall *op, kiln_tensor **volumes, size_t count) {
  Strided merged[MAX_TENSORS];
  for (size_t i = 0; i < count; i++) {
    const int64_t *shape = volumes[i]->layout.shape;
    if (!layout_reshape(&volumes[i]->layout, KILN_SHAPE(1, shape[0] * shape[1], shape[2], shape[3], shape[4]),
                        &merged[i]))
      return;
  }
  for (size_t i = 0; i < count; i++)
    volumes[i] = op_view(op, volumes[i], &merged[i]);
}

void op_launch_strips(OpCall *op, OpLaunch launch, DefineList defines, Strips strips) {
  size_t count = launch.args.count;
  if (size_of(launch.args.items[count - 1]) == 0)
    return;
  kiln_tensor *args[MAX_TENSORS + 1];
  for (size_t i = 0; i + 1 < count; i++)
    args[i] = as_volume(launch.args.items[i]);
  args[count - 1] = as_volume(launch.args.items[count - 1]);
  if (!op_ok(op))
    return;
  const int64_t *shape = args[count - 1]->layout.shape;
  int64_t width = ceil_div(shape[4], strips.phases);
  StripTile tile = choose_tile(op->device, shape[1], width, strips);
  if (!strips.by_channel && shape[1] < tile.channels)
    merge_samples(op, args, count);

  int64_t tiles = shape[0] * ceil_div(shape[1], tile.channels) * shape[2] * ceil_div(width, tile.width);
  int64_t strip_count = max64(ceil_div(shape[3], tile.rows), plenty_of_programs(op->device) / tiles);
  args[count] = kiln_scalar_int(ceil_div(shape[3], strip_count));
  define(&defines, "BC", tile.channels);
  define(&defines, "BW", tile.width);
  define(&defines, "BY_CHANNEL", strips.by_channel);
  launch.args = (Tensors){args, count + 1};
  launch.defines = defines_of(&defines);
  op_launch(op, &launch);
}
