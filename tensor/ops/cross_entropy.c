/* Cross-entropy and its gradient. */
#include "base/bits.h"
#include "tensor/ops/normalization.h"
#include "tensor/ops/windows.h"

extern const char cross_entropy_text[];
#define ROUTINE(routine) {.text = cross_entropy_text, .name = #routine, .is_untimed = true}
static OpKernel cross_entropy = ROUTINE(cross_entropy),
                cross_entropy_backward = ROUTINE(cross_entropy_backward), class_of = ROUTINE(class_of);

/* The kernel gives these for each target. All but the last are its statistics. */
enum { FIELD_TOP, FIELD_LOG_SUM, FIELD_WEIGHT, FIELD_LOSS, FIELD_COUNT };

enum { LONGEST_TILE = 4096, TILE_ELEMENTS = 2048 };

typedef struct LossOptions {
  kiln_loss_reduction reduction;
  int64_t ignore_index;
  double smoothing;
} LossOptions;

/* The operands as the kernels take them. */
typedef struct Loss {
  LossOptions options;
  kiln_tensor *x, *targets, *classes, *weight;
  uint64_t inlined;
  Strided target_shape;
  bool is_by_rows;    /* The classes are x's last axis. */
  bool is_transposed; /* For that, x's last two axes have changed places. */
  OpDefine defines[4];
  kiln_type wide;
} Loss;

static bool check_options(OpCall *op, LossOptions options) {
  if ((unsigned)options.reduction > KILN_LOSS_SUM)
    op_fail(op, "there is no reduction %d", (int)options.reduction);
  else if (!(options.smoothing >= 0 && options.smoothing <= 1))
    op_fail(op, "label_smoothing is %g, but must be from 0 to 1", options.smoothing);
  return op_ok(op);
}

static bool check_target(OpCall *op, const kiln_tensor *logits, const kiln_tensor *target, int class_axis) {
  Strided shape = {0};
  for (int axis = 0; axis < logits->layout.rank; axis++)
    if (axis != class_axis)
      shape.shape[shape.rank++] = logits->layout.shape[axis];
  if (logits->layout.rank == 0)
    op_fail(op, "the logits must have an axis of classes");
  else if (op_kind(op, target, KIND_INTEGER, "the target") && !layout_same_shape(&target->layout, &shape))
    op_fail(op, "the target must have the shape %s", shape_text(shape.shape, shape.rank).text);
  return op_ok(op);
}

static kiln_tensor *checked_classes(OpCall *op, kiln_tensor *target, int64_t ignore_index, int64_t count) {
  kiln_tensor *classes =
      op_pointwise(op, &class_of, target->type, TENSORS(target, kiln_scalar_int(ignore_index)));
  if (target->allows_out_of_range)
    return classes;
  BoundsCheck check = op_check_bounds(op, classes, 0, count);
  return op_checked_copy(op, classes, &check);
}

static void choose_tile(Loss *loss, int64_t lines, int64_t classes) {
  int64_t width = lines > 64 ? 256 : 32, depth = TILE_ELEMENTS / width;
  if (loss->is_by_rows) {
    depth = min64(INT64_C(1) << ceil_log2(max64(classes, 16)), LONGEST_TILE);
    width = ceil_div(TILE_ELEMENTS / 2, depth);
  }
  const OpDefine defines[] = {
      {"AXIS", loss->is_by_rows}, {"BR", width}, {"BN", depth}, {"SMOOTHS", loss->options.smoothing > 0}};
  memcpy(loss->defines, defines, sizeof defines);
}

static bool pose(OpCall *op, kiln_tensor *logits, kiln_tensor *target, kiln_tensor *weight,
                 LossOptions options, Loss *loss) {
  int rank = logits->layout.rank, axis = rank > 1;
  if (!check_options(op, options) || !op_kind(op, logits, KIND_FLOAT, "the logits") ||
      !check_target(op, logits, target, axis))
    return false;
  int64_t outer = span_size(logits, 0, axis), count = logits->layout.shape[axis];
  int64_t inner = span_size(logits, axis + 1, rank), lines[] = {outer, inner};
  *loss = (Loss){options, .inlined = !weight << 3, .target_shape = target->layout,
                 .is_by_rows = inner < FEWEST_COLUMNS || logits->layout.strides[axis] == 1,
                 .wide = accumulator_type(logits->type)};
  loss->is_transposed = loss->is_by_rows && inner != 1;
  if (inner == 1) {
    lines[0] = 1;
    lines[1] = outer;
    loss->x = kiln_reshape(logits, KILN_SHAPE(1, outer, count));
  } else {
    loss->x = kiln_reshape(logits, KILN_SHAPE(outer, count, inner));
  }
  if (loss->is_transposed)
    loss->x = kiln_transpose(loss->x, 1, 2);
  Strided classes = layout_dense(&count, 1);
  loss->weight = as_vector(op, weight, &classes, 1, "weight");
  loss->targets = kiln_reshape(target, lines, 2);
  loss->classes = kiln_reshape(checked_classes(op, target, options.ignore_index, count), lines, 2);
  choose_tile(loss, lines[1], count);
  return op_ok(op);
}

/* The shape of `count` fields that each have the target's. */
static Strided fields_shape(const Loss *loss, int count) {
  Strided shape = {loss->target_shape.rank + 1, .shape = {count}};
  memcpy(shape.shape + 1, loss->target_shape.shape, (size_t)loss->target_shape.rank * sizeof *shape.shape);
  return shape;
}

/* All the fields, as [FIELD_COUNT, P, R]. */
static kiln_tensor *find_terms(OpCall *op, const Loss *loss, uint64_t inlined) {
  const int64_t *lines = loss->targets->layout.shape;
  kiln_tensor *terms = op_empty(op, KILN_SHAPE(FIELD_COUNT, lines[0], lines[1]), loss->wide);
  op_launch(op, &(OpLaunch){&cross_entropy,
                            loss->x->type,
                            TENSORS(loss->x, loss->targets, loss->classes, loss->weight, terms,
                                    kiln_scalar_int(loss->options.ignore_index),
                                    kiln_scalar(loss->options.smoothing)),
                            .inlined = loss->inlined | inlined,
                            {loss->defines, COUNT_OF(loss->defines)}});
  return terms;
}

static kiln_tensor *one_field(kiln_tensor *fields, int index) {
  return kiln_slice(fields, 0, index, index + 1, 1);
}

static kiln_tensor *reduced(const Loss *loss, kiln_tensor *terms) {
  if (loss->options.reduction == KILN_LOSS_NONE)
    return kiln_reshape(one_field(terms, FIELD_LOSS), loss->target_shape.shape, loss->target_shape.rank);
  if (loss->options.reduction == KILN_LOSS_SUM)
    return kiln_sum(one_field(terms, FIELD_LOSS), KILN_ALL_AXES, false);
  kiln_tensor *sums = kiln_sum(kiln_slice(terms, 0, FIELD_WEIGHT, FIELD_COUNT, 1), KILN_AXES(1, 2), false);
  return kiln_reshape(kiln_divide(one_field(sums, 1), one_field(sums, 0)), NULL, 0);
}

kiln_tensor *kiln_cross_entropy(kiln_tensor *logits, kiln_tensor *target, kiln_tensor *weight,
                                kiln_loss_reduction reduction, int64_t ignore_index, double label_smoothing,
                                kiln_tensor **statistics) {
  OpCall op;
  Loss loss;
  kiln_tensor *results[2] = {0}, *result;
  if (op_begin(&op, "cross_entropy", TENSORS(logits, target), TENSORS(weight)) &&
      pose(&op, logits, target, weight, (LossOptions){reduction, ignore_index, label_smoothing}, &loss)) {
    kiln_tensor *terms = find_terms(&op, &loss, 1 << 0);
    Strided shape = fields_shape(&loss, FIELD_LOSS);
    results[0] = op_cast(&op, reduced(&loss, terms), logits->type);
    results[1] = kiln_reshape(kiln_slice(terms, 0, 0, FIELD_LOSS, 1), shape.shape, shape.rank);
  }
  op_end_wanted(&op, results, (kiln_tensor * *[]){&result, statistics}, 2);
  return result;
}

/* The statistics as [3, P, R]. */
static kiln_tensor *posed_statistics(OpCall *op, const Loss *loss, kiln_tensor *given) {
  if (!given)
    return kiln_slice(find_terms(op, loss, 0), 0, 0, FIELD_LOSS, 1);
  const int64_t *lines = loss->targets->layout.shape;
  Strided shape = fields_shape(loss, FIELD_LOSS);
  op_expect(op, given, "the statistics", loss->wide, &shape);
  return kiln_reshape(given, KILN_SHAPE(FIELD_LOSS, lines[0], lines[1]));
}

/* The gradient of each target's own loss, as [P, R]. */
static kiln_tensor *line_gradients(OpCall *op, const Loss *loss, kiln_tensor *grad, kiln_tensor *statistics) {
  const int64_t *lines = loss->targets->layout.shape;
  bool is_reduced = loss->options.reduction != KILN_LOSS_NONE;
  check_floats(op, grad, is_reduced ? &(Strided){0} : &loss->target_shape, "grad");
  grad = op_cast(op, grad, loss->wide);
  if (loss->options.reduction == KILN_LOSS_MEAN)
    grad = kiln_divide(grad, kiln_sum(one_field(statistics, FIELD_WEIGHT), KILN_ALL_AXES, false));
  return is_reduced ? kiln_broadcast_to(grad, lines, 2) : kiln_reshape(grad, lines, 2);
}

kiln_tensor *kiln_cross_entropy_backward(kiln_tensor *grad, kiln_tensor *logits, kiln_tensor *target,
                                         kiln_tensor *statistics, kiln_tensor *weight,
                                         kiln_loss_reduction reduction, int64_t ignore_index,
                                         double label_smoothing) {
  OpCall op;
  Loss loss;
  if (!op_begin(&op, "cross_entropy_backward", TENSORS(grad, logits, target), TENSORS(statistics, weight)) ||
      !pose(&op, logits, target, weight, (LossOptions){reduction, ignore_index, label_smoothing}, &loss))
    return op_end(&op, NULL);
  statistics = posed_statistics(&op, &loss, statistics);
  kiln_tensor *scales = line_gradients(&op, &loss, grad, statistics);
  kiln_tensor *all_weights =
      weight && label_smoothing > 0
          ? kiln_sum(op_cast(&op, loss.weight, loss.wide), KILN_ALL_AXES, false)
          : op_constant(&op, (kiln_number){KILN_I64, .i = size_of(loss.weight)}, loss.wide);
  kiln_tensor *grad_x = op_empty(&op, loss.x->layout.shape, 3, logits->type);
  op_launch(&op, &(OpLaunch){&cross_entropy_backward,
                             logits->type,
                             TENSORS(loss.x, loss.targets, loss.classes, loss.weight, statistics, scales,
                                     all_weights, grad_x, kiln_scalar_int(ignore_index),
                                     kiln_scalar(label_smoothing)),
                             .inlined = loss.inlined | 1 << 0 | 1 << 5,
                             {loss.defines, COUNT_OF(loss.defines)}});
  if (loss.is_transposed)
    grad_x = kiln_transpose(grad_x, 1, 2);
  return op_end(&op, kiln_reshape(grad_x, logits->layout.shape, logits->layout.rank));
}
