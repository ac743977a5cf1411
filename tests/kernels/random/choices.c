/* Random numbers, types and shapes. */
#include "base/bits.h"
#include "tests/kernels/data.h"
#include "tests/kernels/random/generator.h"

#include <string.h>

int below(Generator *g, int bound) {
  return (int)(next_random(&g->state) % (uint64_t)bound);
}

int between(Generator *g, int low, int high) {
  return low + below(g, high - low + 1);
}

bool one_in(Generator *g, int count) {
  return below(g, count) == 0;
}

kiln_type any_type(Generator *g) {
  if (one_in(g, 16))
    return (kiln_type)between(g, KILN_F8E4M3, KILN_F8E5M2);
  return one_in(g, 2) ? g->favourite : (kiln_type)between(g, KILN_BOOL, KILN_F64);
}

kiln_type any_integer(Generator *g) {
  return (kiln_type)between(g, KILN_I8, KILN_U64);
}

kiln_type any_real(Generator *g) {
  return (kiln_type)between(g, KILN_F16, KILN_F64);
}

bool fits(const Generator *g, Shape shape) {
  int bits = 0;
  for (int axis = 0; axis < shape.rank; axis++)
    bits += ceil_log2(shape.sizes[axis]);
  if (g->is_roomy)
    return bits <= 14;
  return bits <= 12 && 1 << bits <= g->warps * 32 * (g->has_products ? 32 : 8);
}

Shape any_shape(Generator *g) {
  if (g->variable_count && one_in(g, 2))
    return g->variables[below(g, g->variable_count)].kind.shape;
  Shape shape = {0};
  bool is_batch = g->has_products && one_in(g, 5);
  if (is_batch)
    shape = with_axis(shape, 0, between(g, 1, 4));
  for (int tries = is_batch ? 2 : AMONG(g, int, 0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 4); tries > 0; tries--) {
    Shape larger = with_axis(shape, shape.rank, PICK(g, g->palette));
    shape = fits(g, larger) ? larger : shape;
  }
  return shape;
}

Kind any_kind(Generator *g) {
  Kind kind = {.type = any_type(g)};
  kind.shape = any_shape(g);
  kind.is_small = is_real(kind.type) && one_in(g, 3);
  return kind;
}

bool shapes_match(Shape a, Shape b) {
  return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

Shape with_axis(Shape shape, int axis, int size) {
  for (int later = shape.rank++; later > axis; later--)
    shape.sizes[later] = shape.sizes[later - 1];
  shape.sizes[axis] = size;
  return shape;
}

Shape without_first_axis(Shape shape) {
  Shape result = {0};
  for (int axis = 1; axis < shape.rank; axis++)
    result = with_axis(result, result.rank, shape.sizes[axis]);
  return result;
}

Shape transposed(Shape shape) {
  Shape result = {0};
  for (int axis = 0; axis < shape.rank; axis++)
    result = with_axis(result, 0, shape.sizes[axis]);
  return result;
}

Shape narrower(Generator *g, Shape shape) {
  if (one_in(g, 2))
    return shape;
  Shape result = {0};
  for (int axis = one_in(g, 2) ? 0 : between(g, 0, shape.rank); axis < shape.rank; axis++)
    result = with_axis(result, result.rank, one_in(g, 3) ? 1 : shape.sizes[axis]);
  return result;
}
