/* A random kernel's character, and its signature and directives, which are known once its body is. */
#include "tests/kernels/random/case.h"

#include "tests/kernels/random/generator.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_DIMENSIONS = 48 };

/* The kernel's signature and its run, which grow together. */
typedef struct Frame {
  FILE *parameters, *settings;
  kiln_type generic;              /* what `float` stands for */
  int dimensions[MAX_DIMENSIONS]; /* each is named for its value */
  int dimension_count;
} Frame;

static void choose_character(Generator *g, bool is_for_cpu) {
  static const int any[] = {1,  2,  3,  4,  5,  7,  8,  8,  12,  15,  16,
                            16, 17, 24, 32, 32, 33, 48, 64, 100, 128, 256};
  static const int for_products[] = {8, 16, 16, 16, 24, 32, 32, 32, 32, 48, 64, 64, 64, 64, 96, 128, 13};
  static const int roomy[] = {1, 6, 14, 16, 31, 32, 40, 56, 64, 72, 96, 128, 130, 192, 256, 512, 1000};
  g->is_roomy = one_in(g, 6) && is_for_cpu;
  g->accumulates = one_in(g, 4);
  g->attends = !g->accumulates && one_in(g, 7);
  g->has_products = g->accumulates || g->attends || one_in(g, g->is_roomy ? 3 : 4);
  g->is_aligned = g->has_products ? !one_in(g, 4) : one_in(g, 3);
  g->warps = g->has_products ? AMONG(g, int, 1, 2, 4, 4, 4, 8) : AMONG(g, int, 1, 2, 4, 4, 8);
  g->grid[0] = between(g, 1, 3);
  g->grid[1] = between(g, 1, 2);
  g->favourite = one_in(g, 3) ? KILN_F32 : (kiln_type)between(g, KILN_BOOL, KILN_F64);
  for (int i = 0; i < PALETTE_SIZES; i++)
    g->palette[i] = g->is_roomy ? PICK(g, roomy) : g->has_products ? PICK(g, for_products) : PICK(g, any);
  g->fuel = between(g, 4, 20);
}

static void add_extent(Generator *g, Frame *frame, int extent) {
  int known = 0;
  while (known < frame->dimension_count && frame->dimensions[known] != extent)
    known++;
  bool is_named = known < MAX_DIMENSIONS && !one_in(g, 4);
  (void)fprintf(frame->parameters, "%s%d", is_named ? "D" : "", extent);
  if (is_named && known == frame->dimension_count) {
    frame->dimensions[frame->dimension_count++] = extent;
    (void)fprintf(frame->settings, " D%d=%d", extent, extent);
  }
}

static const char *any_elements(Generator *g, const Tensor *tensor) {
  if (tensor->is_small)
    return "ints(-8,8)";
  if (one_in(g, 3))
    return one_in(g, 2) ? "arbitrary" : "edges(0)";
  return is_real(tensor->type) && !one_in(g, 4) ? "reals(-50,50)"
         : one_in(g, 4)                         ? "ints(0,3)"
                                                : "ints(-100,100)";
}

static const char *any_view(Generator *g, const Tensor *tensor) {
  static const char *const aligned[] = {"transposed", "padded"};
  static const char *const others[] = {"transposed", "skewed", "offset", "spaced", "flipped", "reversed"};
  if (g->is_aligned && !one_in(g, 4))
    return PICK(g, aligned);
  return tensor->use == USE_INPUT && one_in(g, 8) ? "broadcast" : PICK(g, others);
}

static void add_parameter(Generator *g, Frame *frame, int index) {
  const Tensor *tensor = &g->tensors[index];
  bool is_output = tensor->use == USE_OUTPUT || tensor->use == USE_TILED;
  bool is_generic = tensor->type == frame->generic && tensor->use != USE_TOTAL && !tensor->has_atomics;
  (void)fprintf(frame->parameters, ",\n    %st%d: %s[",
                is_output                  ? "out "
                : tensor->use == USE_INPUT ? ""
                                           : "inout ",
                index, is_generic ? "float" : kiln_type_name(tensor->type));
  (void)fprintf(frame->settings, "\n#: with");
  for (int axis = 0; axis < tensor->rank; axis++) {
    (void)fprintf(frame->parameters, "%s", axis ? ", " : "");
    add_extent(g, frame, tensor->extents[axis]);
  }
  (void)fprintf(frame->parameters, "]");
  if (!is_output)
    (void)fprintf(frame->settings, " t%d=%s", index, any_elements(g, tensor));
  (void)fprintf(frame->settings, " t%d.view=%s", index, one_in(g, 3) ? any_view(g, tensor) : "dense");
  if (is_generic)
    (void)fprintf(frame->settings, " t%d.type=%s", index, kiln_type_name(any_real(g)));
}

static void add_run(Generator *g, Frame *frame) {
  int s = between(g, 0, 3);
  (void)fprintf(frame->settings, "\n#: run s=%d;%d", s, (s + between(g, 1, 3)) % 4);
  (void)fprintf(frame->settings, " r=%g gpu.warps=%d", between(g, -40, 40) / 8.0, g->warps);
  (void)fprintf(frame->settings, " gpu.stages=%d", between(g, 1, 4));
  if (g->has_products && one_in(g, 4))
    (void)fprintf(frame->settings, " gpu.cluster=2");
  if (one_in(g, 2))
    (void)fprintf(frame->settings, one_in(g, 3) ? " grid.stream_k=%d" : " grid.split_k=%d",
                  g->grid[0] + 1 + s % 3);
  if (g->has_products && one_in(g, 3))
    (void)fprintf(frame->settings, " gpu.blocks=%d", between(g, 2, 4));
  if (frame->generic)
    (void)fprintf(frame->settings, " float=%s", kiln_type_name(frame->generic));
}

char *random_case(uint64_t seed, bool is_for_cpu) {
  char *body = NULL, *parameters = NULL, *text = NULL;
  size_t sizes[3];
  Generator g = {.state = seed << 32, .text = open_memstream(&body, &sizes[0])};
  Frame frame = {.parameters = open_memstream(&parameters, &sizes[1]),
                 .settings = open_memstream(&text, &sizes[2])};
  choose_character(&g, is_for_cpu);
  put_body(&g);
  (void)fclose(g.text);

  (void)fputs("import \"tests/kernels/random/functions.kiln\"\n", frame.settings);
  frame.generic = one_in(&g, 4) ? any_real(&g) : KILN_NO_TYPE;
  for (int i = 0; i < g.tensor_count; i++)
    add_parameter(&g, &frame, i);
  add_run(&g, &frame);
  (void)fclose(frame.parameters);
  (void)fprintf(frame.settings, "\nkernel seed_%" PRIu64 "(s: %s, r: f32%s)\n  grid %d, %d\n%s\n", seed,
                AMONG(&g, char *, "i32", "i64", "i16"), parameters, g.grid[0], g.grid[1], body);
  (void)fclose(frame.settings);
  free(parameters);
  free(body);
  return text;
}
