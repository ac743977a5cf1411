/* The parts of the matrix product.
 *
 * B is packed whole into panels a few vectors wide, each contiguous along K. Then each block of a few rows of
 * A, packed if it has to be, stays in the first-level cache while every panel streams past
 * it. Packing evaluates the operands, so loads, casts and whatever else produces them are fused into it.
 *
 * What is packed is words. A word is one element in the type of the sums, or, where the machine multiplies
 * narrow elements itself, two or four neighbours along K.
 *
 * Four bytes can only be multiplied by four of the other signedness. So A's top bits are flipped, which moves
 * each of its elements by 128, and each panel ends with a row of what that adds to its columns' sums. */
#ifndef KILN_LOWER_CPU_DOT_H
#define KILN_LOWER_CPU_DOT_H

#include "lower/cpu/lowering.h"

enum {
  THIN_ROWS = 4, /* with no more rows than this, packing B would cost more than the product */
  MAX_BLOCK_ROWS = 12,
  MAX_BLOCK_VECTORS = 4,
  MAX_ROW_POINTERS = 6,    /* that the micro-kernel can keep in registers */
  PACKED_ROW_BYTES = 1024, /* the best depth, where the cache has room for it */
  THIN_ROW_BYTES = 16384,
  DOT_COUNTED_DEPTH = 3, /* the argument that deepen.c adds */
};

#define TOP_BITS UINT32_C(0x80808080)

typedef struct Dot {
  CpuLowering *cpu;
  const Op *op;
  int rows, columns, depth;
  int granule;               /* the depth that counts is a multiple of this */
  kiln_type packed, word;    /* the type of the elements in a word, and its own */
  int group, words;          /* the elements in a word, and the words along K */
  const CpuMatrixUnit *unit; /* NULL if vectors do the work */
  bool flips_a;
  int lanes;                     /* of the accumulator's type in a register */
  int block_rows, block_vectors; /* the micro-kernel's accumulators */

  Val kept_rows, kept_columns, kept_depth; /* what lies beyond cannot matter */
  Buffer result;

  Val fill;      /* the scalar that every sum starts from, or NULL if they start from `start` */
  Val has_start; /* if not NULL, it says at run time which of the two they do */
  Buffer start;
} Dot;

static inline int panel_width(const Dot *dot) {
  return dot->block_vectors * dot->lanes;
}

/* dot.c */

/* The depth at which such a dot makes the best use of the caches. */
int best_depth(CpuLowering *cpu, const Op *op);
Lookahead look_ahead_of(const Dot *dot, int side);
Val kept_words(const Dot *dot);

/* Puts the first sums of that many rows in the result's buffer. */
void start_in_result(const Dot *dot, Val rows);
Val multiply_add(const Dot *dot, Val a, Val b, Val sum);

/* deepen.c */

/* The dot that a FOR carries its one value through, or NULL. */
Op *carried_dot(const Op *loop);

/* pack.c */

/* Words of operand 0 or 1. The point counts K in words. */
Val words_at(const Dot *dot, int side, Point point);

/* A buffer whose first rows are those rows of A, as words: A's own if it has one, else `spare`, filled. */
Buffer pack_rows(const Dot *dot, const Buffer *spare, Val first_row, Val rows);

/* The same as an address for each of a block's rows, which is in A's tensor if the row lies there as it is.
 */
void find_rows(const Dot *dot, const Buffer *spare, Val first_row, Val rows, Val *addresses);

int64_t panels_bytes(const Dot *dot);
Val panel_address(const Dot *dot, Val panels, Val k, Val column);
Val read_panel(const Dot *dot, Val panels, Val k, Val column);
void pack_panels(const Dot *dot, Val panels);

/* reuse.c */

typedef struct Panels {
  Val address;
  Val is_reused; /* whether they were packed already; NULL if they never are */
  Val next;      /* if so, where the next trip's are */
} Panels;

/* B as panels, which are packed now unless an earlier program left the same ones. */
Panels find_panels(const Dot *dot);

/* direct.c */

/* Where the micro-kernels leave their sums. */
typedef struct Destination {
  Val first, row_bytes;
} Destination;

Destination find_destination(const Dot *dot);
Val destination_address(const Dot *dot, Destination destination, const Point *point);

/* blocks.c and thin.c */
void multiply_blocks(const Dot *dot);
void multiply_thin(const Dot *blocked);

#endif
