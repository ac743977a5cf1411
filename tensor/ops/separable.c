#include "tensor/ops/separable.h"

#include "base/bits.h"
#include "tensor/ops/along.h"

extern const char separable_text[];
static OpKernel weigh_axis = {.text = separable_text, .name = "weigh_axis", .is_untimed = true};

enum { TILE_ELEMENTS = 2048, SHORT_AXIS = 16, LONGEST_GATHER = 64, LONGEST_RUN = 16 };

/* Brings that axis of x to `size`. */
static kiln_tensor *pass(OpCall *op, kiln_tensor *x, int axis, int64_t size, kiln_type type,
                         WindowAxis window, const Separable *separable) {
  Along along = along_axis(&x->layout, axis);
  Strided shape = resized(x->layout, axis, size);
  kiln_tensor *y = op_empty(op, shape.shape, shape.rank, type);
  int64_t inner =
      along.inner < SHORT_AXIS ? INT64_C(1) << ceil_log2(max64(along.inner, 1)) : lanes_for(along.inner);
  int64_t length = min64(TILE_ELEMENTS / inner, size <= SHORT_AXIS ? SHORT_AXIS : LONGEST_GATHER);
  int64_t outer = TILE_ELEMENTS / inner / length;
  int64_t tiles = ceil_div(along.outer, outer) * ceil_div(along.inner, inner) * ceil_div(size, length);
  int64_t run = min64(max64(tiles / plenty_of_programs(op->device), 1), LONGEST_RUN);
  op_launch(op, &(OpLaunch){
                    &weigh_axis, x->type,
                    TENSORS(view_along(x, along), view_along(y, (Along){along.outer, size, along.inner}),
                            kiln_scalar_int(run)),
                    .defines = DEFINES({"RULE", separable->rule}, {"TAPS", window.taps}, {"S", window.stride},
                                       {"P", window.padding}, {"ALIGN_CORNERS", separable->align_corners},
                                       {"EXCLUDE_PADDING", separable->exclude_padding}, {"BO", outer},
                                       {"BM", length}, {"BI", inner})});
  return y;
}

/* Lists the spatial axes that need a pass, and returns their count. A pass along an inner axis is the slower,
 * so it comes when the tensor is smallest: after the others that shrink it, and before those that do not. */
static int order_passes(const kiln_tensor *x, const Strided *shape, const Separable *separable, int *order) {
  const int64_t *from = x->layout.shape + 2, *to = shape->shape + 2;
  int count = 0, rank = shape->rank - 2;
  for (int i = 0; i < rank; i++)
    if (to[i] < from[i])
      order[count++] = i;
  for (int i = rank - 1; i >= 0; i--) {
    WindowAxis window = separable->windows.axes[i];
    bool slides = separable->rule == SEPARABLE_MEAN_GRADIENT && window.taps > 1;
    if (to[i] > from[i] || (to[i] == from[i] && slides))
      order[count++] = i;
  }
  return count;
}

kiln_tensor *op_separable(OpCall *op, kiln_tensor *x, const Strided *shape, bool channels_last,
                          const Separable *separable) {
  if (size_of(x) == 0)
    return op_zeros(op, shape->shape, shape->rank, x->type);
  int order[KILN_MAX_SPATIAL_RANK], count = order_passes(x, shape, separable, order);
  kiln_type type = x->type;
  kiln_tensor *y = channels_last ? channels_to_end(x) : x;
  for (int i = 0; i < count && op_ok(op); i++)
    y = pass(op, y, order[i] + 2 - channels_last, shape->shape[order[i] + 2],
             i == count - 1 ? type : accumulator_type(type), separable->windows.axes[order[i]], separable);
  if (count == 0)
    y = kiln_clone(y);
  return channels_last ? channels_from_end(y) : y;
}
