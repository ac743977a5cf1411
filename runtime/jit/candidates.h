/* A candidate is one way to compile a kernel: a value for each `tune` name, and the target's knobs. */
#ifndef KILN_RUNTIME_JIT_CANDIDATES_H
#define KILN_RUNTIME_JIT_CANDIDATES_H

#include "ir/estimate.h"
#include "runtime/jit/source_kernel.h"

/* Which split-K candidates a list may have. */
typedef enum Splitting { SPLIT_NEVER, SPLIT_IF_PINNED, SPLIT_IF_IT_MAY_PAY } Splitting;

typedef struct CompileRequest {
  const SourceKernel *kernel;
  const Compiler *compiler; /* NULL to elaborate only */
  const Specialization *specialization;
  const int64_t *dimensions; /* -1 where not known */
  const int64_t *slots;      /* from SLOT_DIMENSIONS on; NULL unless all dimensions are known */
  bool is_launch;            /* else the slots have no real scalars, so no `require` is checked on them */
  bool has_line_tables;
  Splitting splitting;
  char symbol[MAX_SYMBOL_BYTES]; /* of the entry; empty for KERNEL_SYMBOL */
} CompileRequest;

static inline const char *request_symbol(const CompileRequest *request) {
  return *request->symbol ? request->symbol : KERNEL_SYMBOL;
}

/* The kernels of a split candidate. Only stream-K has the last. */
typedef enum SplitKernel {
  KERNEL_OF_PARTS,
  KERNEL_OF_FINISH,
  KERNEL_OF_FULL_WAVES,
  SPLIT_KERNEL_COUNT
} SplitKernel;

/* Plain data with no padding. */
typedef struct Candidate {
  int values[MAX_CONSTANTS]; /* for each constant, the index of its value in its `tune` list */
  Knobs knobs;
  int32_t parts;     /* for split-K. Both 0 and 1 are unsplit; 1 says that a split was a choice. */
  int32_t is_stream; /* Only the last wave's programs are split. */
  int32_t kernel;    /* a SplitKernel, which the knobs are for */
} Candidate;

typedef struct RankedCandidate {
  Candidate candidate;
  double cost;
  int64_t grid[2]; /* its first two program counts, if they are known */
  int order;       /* in which it was listed */
  char *text;      /* "BM=128 gpu.warps=4" */
} RankedCandidate;

typedef struct CandidateList {
  RankedCandidate *items;
  int count;
  bool has_work; /* some candidate's grid is not empty */
  bool prints;
} CandidateList;

/* Lists at least one candidate that elaborates and meets each `require`, first values first, or fails with
 * the most telling reason. Of a huge search space, it lists an even sample that is the same each time. If few
 * of the sample meet the `require`s, it searches the whole space for those that do. */
kiln_status candidates_list(const CompileRequest *request, CandidateList *list);

void candidates_free(CandidateList *list);

/* Once candidates have failed to fit for this long, the rest are not tried. Most fail at once, but one whose
 * code is too long only does so when that much has been emitted. */
enum { MAX_MISFIT_SECONDS = 8 };

/* Cheapest first. Candidates with the same grid tend to be alike, so each counts as a little dearer than the last, and
 * the first few in the list are more varied. */
void candidates_rank(CandidateList *list);

/* The caller destroys the function. */
kiln_status candidate_elaborate(const CompileRequest *request, const Candidate *candidate,
                                Function **function);

kiln_status candidate_compile(const CompileRequest *request, const Candidate *candidate, kiln_stage stage,
                              Code *code);

/* The same for any stage, where KILN_STAGE_IR is the function as elaborated. */
kiln_status candidate_emit(const CompileRequest *request, const Candidate *candidate, kiln_stage stage,
                           Code *code);

/* Fails if there is no such stage, or if the kernel is a template. */
kiln_status check_can_emit(const SourceKernel *kernel, kiln_stage stage);

/* The `tune` values and the knobs, as "BM=128 gpu.warps=4". The caller frees the text. */
kiln_status describe_candidate(const Compiler *compiler, const Function *function, const Candidate *candidate,
                               char **text);

/* Another kernel of a split candidate than that of its parts, with the knobs that the compiler likes best for it.
 * Adds its cost to `*cost`. */
kiln_status find_other_kernel(const CompileRequest *request, const Candidate *candidate, SplitKernel kernel,
                              Candidate *other, double *cost);

/* The request must be for a launch. */
kiln_status candidate_estimate(const CompileRequest *request, const Candidate *candidate, Workload *work);

/* The caller frees the text. */
kiln_status function_print(const Function *function, char **text, size_t *size);

/* Adds the kernel and the function, which must be as elaborated, to `*hash`. */
kiln_status function_hash(const SourceKernel *kernel, const Function *function, Hash *hash);

#endif
