/* Sampling at the points of a grid, and its gradients. */
#include "case.h"

typedef struct GridCase {
  Shape x, points;
  kiln_grid_options options;
} GridCase;

static const int tap_counts[] = {
    [KILN_INTERPOLATION_NEAREST] = 1, [KILN_INTERPOLATION_LINEAR] = 2, [KILN_INTERPOLATION_CUBIC] = 4};

static double padded(const kiln_grid_options *options, double place, double size) {
  double low = options->align_corners ? 0 : -0.5, high = size - 1 - low;
  while (options->padding == KILN_GRID_REFLECTION && (place < low || place > high))
    place = place < low ? 2 * low - place : 2 * high - place;
  return options->padding == KILN_GRID_ZEROS ? place : fmin(fmax(place, 0), size - 1);
}

/* The weight of one of a coordinate's taps, and the input that it reads. */
static double tap_weight(const kiln_grid_options *options, double coordinate, double size, int64_t tap,
                         int64_t *in) {
  double place =
      options->align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (options->mode == KILN_INTERPOLATION_CUBIC) {
    double position = floor(place) + (double)tap - 1, d = fabs(place - position);
    *in = (int64_t)padded(options, position, size);
    return d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1 : -0.75 * d * d * d + 3.75 * d * d - 6 * d + 3;
  }
  place = padded(options, place, size);
  bool is_nearest = options->mode == KILN_INTERPOLATION_NEAREST;
  *in = is_nearest ? (int64_t)nearbyint(place) : (int64_t)floor(place) + tap;
  return is_nearest ? 1 : 1 - fabs(place - (double)*in);
}

/* The same over all axes, for the element `out` of the result. One coordinate may be nudged. */
static double weight_at(const GridCase *problem, const TrialArray *grid, ElementIndex out, ElementIndex tap,
                        int nudged, double nudge, ElementIndex *in) {
  double weight = 1;
  ElementIndex point = without_axis(out, 1);
  point.rank++;
  *in = out;
  for (int k = 0; k < tap.rank; k++) {
    int axis = out.rank - 1 - k;
    double coordinate = get(grid, with_axis(point, -1, k)) + (k == nudged ? nudge : 0);
    weight *=
        tap_weight(&problem->options, coordinate, (double)problem->x.at[axis], tap.at[k], &in->at[axis]);
  }
  return weight;
}

/* A weight's error is relative to `reach` rather than to itself. */
static void add_weighted(TrialArray *array, ElementIndex index, double value, double weight, double reach) {
  add_term(array, index, value * weight);
  array->magnitudes[ravel(index, array->shape)] += fabs(value) * reach;
}

/* Odd multiples of 1/32 from about -2.5 to 2.5. They are exact in each type, and on axes of up to 15 elements
 * never fall on one or halfway between two, so the result is smooth around them. */
static TrialArray *make_grid(Trial *t, Shape shape) {
  TrialArray *grid = expected(t, t->type, shape);
  for (int64_t n = 0; n < grid->count; n++)
    grid->values[n] = (double)((n * n + 37 * n) / 2 % 79 * 2 - 79) / 32;
  return given(t, t->type, shape, grid->values);
}

static void grid_sample(Trial *t) {
  const GridCase *problem = t->data;
  int rank = problem->points.rank, count = tap_counts[problem->options.mode];
  Shape result = with_axis(problem->x, 0, or_empty(t, problem->x.at[0])), points = result;
  TrialArray *x = input(t, result);
  for (int i = 0; i < rank; i++)
    result.at[i + 2] = points.at[i + 1] = problem->points.at[i];
  TrialArray *grid = make_grid(t, with_axis(points, -1, rank)), *grad = input(t, result);
  TrialArray *y = expected(t, t->type, result), *grad_x = expected(t, t->type, x->shape);
  TrialArray *grad_grid = expected(t, t->type, grid->shape);
  Shape taps = {rank, {count, count, count}};
  FOR_EACH_INDEX (out, result) {
    FOR_EACH_INDEX (tap, taps) {
      ElementIndex in, point = without_axis(out, 1);
      double weight = weight_at(problem, grid, out, tap, -1, 0, &in), step = 0x1p-10;
      if (!is_inside(in, x->shape))
        continue;
      add_weighted(y, out, get(x, in), weight, 1);
      add_weighted(grad_x, in, get(grad, out), weight, 1);
      point.rank++;
      for (int k = 0; k < rank; k++) {
        /* These four differences are exact for a cubic. */
        double slope = 0;
        for (int i = -2; i <= 2; i++)
          slope +=
              (i % 2 ? 8.0 * i : -0.5 * i) * weight_at(problem, grid, out, tap, k, i * step, &in) / 12 / step;
        add_weighted(grad_grid, with_axis(point, -1, k), get(grad, out) * get(x, in), slope,
                     t->type == KILN_F64 ? 1 / step : 8);
      }
    }
  }
  kiln_grid_options options = problem->options;
  options.size = sizeof options;
  check_close(t, kiln_grid_sample(x->tensor, grid->tensor, &options), y, 4 * rank);
  kiln_tensor *actual[2];
  kiln_grid_sample_backward(grad->tensor, x->tensor, grid->tensor, &options, &actual[0], &actual[1]);
  check_close(t, actual[0], grad_x, 4 * rank);
  check_close(t, actual[1], grad_grid, 4 * rank);
}

#define OPTIONS(...) (&(kiln_grid_options){sizeof(kiln_grid_options), __VA_ARGS__})

static void far_coordinates(Trial *t) {
  kiln_tensor *x = given(t, t->type, SHAPE(1, 1, 1, 2), VALUES(2, 4))->tensor, *grad_x, *grad_grid;
  kiln_tensor *grid = given(t, t->type, SHAPE(1, 1, 3, 2), VALUES(NAN, 0, INFINITY, 0, -1e30, 0))->tensor;
  TrialArray *y = answer(t, t->type, SHAPE(1, 1, 1, 3), VALUES(1, 0, 0));
  check_equal(t, kiln_grid_sample(x, grid, NULL), y);
  const kiln_grid_options *border = OPTIONS(KILN_INTERPOLATION_LINEAR, KILN_GRID_BORDER);
  check_equal(t, kiln_grid_sample(x, grid, border), answer(t, t->type, y->shape, VALUES(2, 4, 2)));
  kiln_tensor *grad = given(t, t->type, y->shape, VALUES(1, 2, 4))->tensor;
  kiln_grid_sample_backward(grad, x, grid, border, &grad_x, NULL);
  kiln_grid_sample_backward(grad, x, grid, border, NULL, &grad_grid);
  check_equal(t, grad_x, answer(t, t->type, SHAPE(1, 1, 1, 2), VALUES(5, 2)));
  check_equal(t, grad_grid, expected(t, t->type, SHAPE(1, 1, 3, 2)));
}

static void errors(Trial *t) {
  kiln_tensor *x = input(t, SHAPE(2, 3, 4, 4))->tensor, *grid = input(t, SHAPE(2, 5, 5, 2))->tensor, *grad_x;
  kiln_tensor *volume = input(t, SHAPE(1, 1, 2, 2, 3))->tensor;
  CHECK_REFUSED(t, kiln_grid_sample(input(t, SHAPE(2, 3, 4))->tensor, grid, NULL), "grid_sample",
                "2 or 3 spatial");
  CHECK_REFUSED(t, kiln_grid_sample(x, x, NULL), "grid_sample", "2 coordinates");
  CHECK_REFUSED(t, kiln_grid_sample(input(t, SHAPE(2, 3, 0, 4))->tensor, grid, NULL), "axis 2 is empty");
  CHECK_REFUSED(t, kiln_grid_sample(x, kiln_astype(grid, KILN_I32), NULL), "the grid must have a float type");
  CHECK_REFUSED(t, kiln_grid_sample(x, grid, OPTIONS((kiln_interpolation)3)), "no mode 3");
  CHECK_REFUSED(t, kiln_grid_sample(x, grid, OPTIONS(.padding = (kiln_grid_padding)3)), "no padding 3");
  CHECK_REFUSED(t, kiln_grid_sample(volume, volume, OPTIONS(KILN_INTERPOLATION_CUBIC)),
                "only for 2 spatial axes");
  kiln_grid_sample_backward(x, x, grid, NULL, &grad_x, NULL);
  CHECK_REFUSED(t, grad_x, "grid_sample_backward", "grad must be f32[2, 3, 5, 5]");
}

#define PROBLEM(...)                                                                                         \
  CROSSED, &(const GridCase) {                                                                               \
    __VA_ARGS__                                                                                              \
  }

const Case grid_sample_cases[] = {
    {"grid_sample/bilinear", grid_sample, FLOATS,
     PROBLEM({4, {2, 3, 5, 7}}, {2, {9, 16}}, {.mode = KILN_INTERPOLATION_LINEAR})},
    {"grid_sample/trilinear, reflected", grid_sample, TYPE(F16) | TYPE(F32),
     PROBLEM({5, {2, 19, 3, 4, 5}}, {3, {2, 3, 7}},
             {0, KILN_INTERPOLATION_LINEAR, KILN_GRID_REFLECTION, true})},
    {"grid_sample/nearest, border", grid_sample, TYPE(BF16) | TYPE(F32),
     PROBLEM({4, {1, 70, 6, 3}}, {2, {5, 6}}, {0, KILN_INTERPOLATION_NEAREST, KILN_GRID_BORDER})},
    {"grid_sample/bicubic, reflected", grid_sample, TYPE(F32),
     PROBLEM({4, {1, 2, 4, 6}}, {2, {7, 5}}, {0, KILN_INTERPOLATION_CUBIC, KILN_GRID_REFLECTION})},
    {"grid_sample/far coordinates", far_coordinates, TYPE(F32), PLAIN},
    {"grid_sample/errors", errors, TYPE(F32), PLAIN},
    {0},
};
