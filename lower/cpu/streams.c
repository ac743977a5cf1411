/* A core reads memory twice as fast from several places at a time as from one, provided that each place has a
 * load instruction to itself, which steps a line at a time, and that little else stands between the loads. */
#include "lower/cpu/lowering.h"

bool reads_in_streams(const CpuLowering *cpu, const Op *tile) {
  const Op *load = first_load(cpu, tile);
  return load && tile->type.rank == 2 && same_shape(load->type, tile->type) &&
         tile->type.shape[0] >= STREAMS / 2 && tile->type.shape[0] <= STREAMS &&
         tile->type.shape[1] * bytes_of(load->type.element) >= LONG_ROW_BYTES &&
         tile->type.shape[1] % vector_lanes(cpu, tile->type.shape[1]) == 0;
}

/* A fused tile's coordinates reach a window by rising or falling steadily, so its corners decide. */
Val are_loads_inside(CpuLowering *cpu, Val (*read)(CpuLowering *, const Op *, const Point *), const Op *tile,
                     const Point *first, const Point *last) {
  Val inside = const_element(cpu->em, KILN_BOOL, true);
  cpu->inside = &inside;
  cpu->nest++;
  read(cpu, tile, first);
  read(cpu, tile, last);
  cpu->inside = NULL;
  return inside;
}

void read_in_streams(CpuLowering *cpu, Val is_inside, StreamLoop *loop, const void *context, int streams) {
  Branch branch = begin_if(cpu->em, likely(cpu->em, is_inside));
  cpu->trusts_windows = true;
  loop(context, streams);
  cpu->trusts_windows = false;
  begin_else(cpu->em, &branch);
  loop(context, 1);
  end_if(cpu->em, branch);
}

typedef struct Rows {
  CpuLowering *cpu;
  const Op *tile;
  int lanes;
} Rows;

static void compute_rows(const void *context, int copies) {
  const Rows *rows = context;
  Type type = with_size(rows->tile->type, 0, rows->tile->type.shape[0] / copies);
  Nest nest = begin_nest(rows->cpu, type, 1, rows->lanes, NULL);
  Point point = nest.point;
  for (int i = 0; i < copies; i++) {
    point.at[0] = binary_by(rows->cpu->em, LLVMAdd, nest.point.at[0], i);
    compute_and_store(rows->cpu, rows->tile, &point);
  }
  end_nest(rows->cpu, &nest);
}

void compute_in_streams(CpuLowering *cpu, const Op *tile) {
  Emitter *em = cpu->em;
  int height = tile->type.shape[0], width = tile->type.shape[1];
  Rows rows = {cpu, tile, stream_lanes(cpu, width, first_load(cpu, tile)->type.element)};
  Point first = {{const_i64(em, 0), const_i64(em, 0)}, 1, rows.lanes, NULL};
  Point last = {{const_i64(em, height - 1), const_i64(em, width - rows.lanes)}, 1, rows.lanes, NULL};
  read_in_streams(cpu, are_loads_inside(cpu, compute, tile, &first, &last), compute_rows, &rows, height);
}
