/* The kernels of fusion groups, kept by structure. Sizes, strides and scalars are arguments, so groups that
 * differ only in those share a kernel. The backend's lock guards all of this. */
#ifndef KILN_TENSOR_GRAPH_KERNEL_CACHE_H
#define KILN_TENSOR_GRAPH_KERNEL_CACHE_H

#include "base/hash.h"
#include "ir/source/source.h"
#include "tensor/op.h"

#include <kiln/kernel.h>

enum { KERNEL_CACHE_SETS = 512, KERNEL_CACHE_WAYS = 8 };

/* This many elements are whole vectors on a GPU, unless they are bytes. */
enum { VECTOR_GRANULE = 8 };

/* It has no padding, so that it can be hashed. */
typedef struct FusedParameter {
  uint8_t role, type;
  uint8_t source, axes; /* For an added tensor: its virtual parameter, and which axes of that it has. */
  uint8_t first_step, step_count; /* For a virtual parameter. */
} FusedParameter;

/* All that a launch's code depends on. */
typedef struct KernelRecipe {
  OpKernel *kernel;
  OpDefines defines;
  const VirtualStep *steps;
  const FusedParameter *parameters;
  int parameter_count;
} KernelRecipe;

/* An op's kernel with the steps that are fused into it. */
typedef struct FusedKernel {
  int references; /* The cache has one, and so does each launch of a schedule. */
  Hash structure;
  kiln_kernel *kernel;
  const char *description; /* Its name, its defines, and the functions of each virtual parameter. */
  const Routine *routine;
  kiln_variant variant; /* For a caller's own kernel, which has no routine here; otherwise all zeros. */
  bool has_run;
  bool is_elementwise; /* Its steps are all of its work, and only load, compute and store. */
  struct FusedKernel
      *batches[2]; /* Its forms for batches without and with whole vectors, once they are made. */
} FusedKernel;

/* A set-associative cache, in which each set lists its most recently used kernel first. All zeros is
 * empty. */
typedef struct KernelCache {
  FusedKernel *sets[KERNEL_CACHE_SETS][KERNEL_CACHE_WAYS];
  size_t created; /* Counts the kernels that it has made so far. */
} KernelCache;

/* Finds or makes the recipe's kernel, and compiles nothing. The caller releases it. */
kiln_status kernel_cache_get(KernelCache *cache, const KernelRecipe *recipe, FusedKernel **kernel);

/* Makes one that no cache has. */
kiln_status fused_kernel_create(const KernelRecipe *recipe, FusedKernel **kernel);

void kernel_cache_free(KernelCache *cache);

/* Takes NULL. */
void fused_kernel_release(FusedKernel *kernel);

#endif
