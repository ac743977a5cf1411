/* The tensor functions, one row each, in a file for each family. A row has the name after `kiln_`, a letter
 * for each argument that Python passes, and the arguments of the C call, which the compiler checks. The
 * package gives them their keywords.
 *
 *   t  a tensor or a number   T(n)         i  an int       INT(n)     s  integers          SIZES(n)
 *   o  the same, or None      T(n)         l  an int64_t   LONG(n)    a  axes, or None     AXES(n)
 *   m  many tensors           TENSORS(n)   f  a double     REAL(n)    y  a type            INT(n)
 *   n  the same, or Nones     TENSORS(n)   b  a bool       FLAG(n)    r  ranges, flattened RANGES(n)
 *   B  a backend              BACKEND(n)
 *
 * An OP gives Python a tensor. So does a VIEW, whose result shares its writes with its first argument unless
 * it had to be copied. The others give a tuple: an OP_WITH_OUTPUTS of so many results, VIEWS of so many
 * views, an OP_WITH_INDICES of its result and, if its first argument is true, the indices, and an ACTION of
 * nothing. */

#define UNARY(name) OP(name, "t", T(0))
#define BINARY(name) OP(name, "tt", T(0), T(1))
#define TERNARY(name) OP(name, "ttt", T(0), T(1), T(2))
#define REDUCTION(name) OP(name, "tab", T(0), AXES(1), FLAG(2))
#define IF_FLAG(flag, n) FLAG(flag) ? RESULT(n) : NULL
#define SPATIAL(n) {arg[n].integers[0], arg[n].integers[1], arg[n].integers[2]}

#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/core.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/joining.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/ordering.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "ops/reductions.h"
#include "ops/views.h"
