/* What the CPU and GPU lowerings share: short wrappers of LLVM's builder, and the code for one element.
 *
 * An element is an i1 for bool, an integer of its bits for a narrow float, and otherwise LLVM's own type. A
 * function that takes elements also takes vectors of them, and broadcasts any scalar operand to the vectors'
 * lanes. */
#ifndef KILN_LOWER_EMITTER_H
#define KILN_LOWER_EMITTER_H

#include "ir/ir.h"

#include <llvm-c/Core.h>

enum { MAX_LANES = 256 };

typedef LLVMValueRef Val;
typedef struct Emitter Emitter;

/* A target's own code for an elementwise op, or NULL to leave it to the shared code. */
typedef Val Override(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args);

/* See size.c. */
typedef struct CodeSize {
  int64_t total, limit;
  int vector_bytes;           /* of one register */
  LLVMTypeRef tensor_pointer; /* on a GPU; else NULL */
  Val counted;                /* the last instruction of this function that the total includes, or NULL */
  Val recent_constants[16];
  int constants;
} CodeSize;

struct Emitter {
  Arena *arena;
  Function *function;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;

  Override *override;
  bool converts_f16, converts_bf16; /* the target's casts from f32 are exact and need no helper */
  bool adds_f16_atomically, adds_bf16_atomically; /* in one instruction */
  bool calls_long_functions; /* rather than inline the prelude's longer ones for every element */
  Val *scalars;              /* the kernel's scalar values, by op id */
  LIST(struct PreludeFunction *) prelude;
  LIST(struct Outlined *) outlined;
  int inlining_budget; /* the ops of the prelude that may still be inlined */
  CodeSize size;
  bool needs_exact_math;          /* What is being emitted may not be relaxed, even in the `fast` variant. */
  bool may_flush;                 /* Its subnormal results may become 0, in any variant. */
  const char *inlining;           /* the prelude function that is being emitted, or NULL */
  struct LineTables *line_tables; /* NULL unless they were asked for */
};

/* emitter.c: types and constants. */

LLVMTypeRef int_type(const Emitter *em, int bits);
LLVMTypeRef pointer_type(const Emitter *em, int address_space);
LLVMTypeRef element_type(const Emitter *em, kiln_type element);

/* As element_type, except that a bool is a byte. */
LLVMTypeRef memory_type(const Emitter *em, kiln_type element);

/* A vector, or `scalar` itself for one lane. */
LLVMTypeRef lanes_type(LLVMTypeRef scalar, int lanes);
int lanes_of(Val value);

Val const_i32(const Emitter *em, int64_t value);
Val const_i64(const Emitter *em, int64_t value);
Val const_element(const Emitter *em, kiln_type element, Bits bits);

/* An integer constant with the type and lanes of `model`. */
Val const_like(Val model, int64_t value);

/* 0, step, 2 * step, ... */
Val const_ramp(const Emitter *em, int bits, int lanes, int64_t step);

/* Instructions. The binary ones convert a scalar to the other operand's lanes. */

Val splat(Emitter *em, Val value, int lanes);
Val binary(Emitter *em, LLVMOpcode opcode, Val a, Val b);
Val binary_by(Emitter *em, LLVMOpcode opcode, Val a, int64_t b);
Val compare(Emitter *em, LLVMIntPredicate predicate, Val a, Val b);
Val choose(Emitter *em, Val condition, Val a, Val b);
Val signed_min(Emitter *em, Val a, Val b);
Val signed_max(Emitter *em, Val a, Val b);

/* The logical and of two conditions. A NULL condition, as an operand or as the result, is true. */
Val both(Emitter *em, Val a, Val b);

/* Truncates, or extends the sign. */
Val resize(Emitter *em, Val value, int bits);
Val reinterpret(Emitter *em, Val value, LLVMTypeRef type);
Val to_memory(Emitter *em, Val value, kiln_type element);
Val from_memory(Emitter *em, Val value, kiln_type element);

/* The address `count` items of `type` after `pointer`. */
Val advance(Emitter *em, LLVMTypeRef type, Val pointer, Val count);
Val advance_bytes(Emitter *em, Val pointer, Val bytes);
Val load_aligned(Emitter *em, LLVMTypeRef type, Val pointer, int alignment);
Val store_aligned(Emitter *em, Val value, Val pointer, int alignment);
Val extract(Emitter *em, Val vector, int lane);
Val insert(Emitter *em, Val vector, Val value, int lane);

/* Lane i of the result is lane picks[i] of `a` followed by `b`. */
Val shuffle(Emitter *em, Val a, Val b, int lanes, const int *picks);

/* That many lanes of a vector, from `first` on. */
Val take_lanes(Emitter *em, Val vector, int first, int lanes);

/* The lanes of `count` values of one type in turn, where that is a power of two. */
Val join_lanes(Emitter *em, const Val *values, int count);

/* Calls an intrinsic by its base name; `overloads` are the types that complete it. */
Val call_intrinsic(Emitter *em, const char *name, int overload_count, LLVMTypeRef *overloads, int arg_count,
                   Val *args);

/* The same, for one that is overloaded on the type of its first argument. */
Val call_overloaded(Emitter *em, const char *name, int arg_count, Val *args);

/* Functions and control flow. */

/* Adds a function, and moves the builder into it. */
Val begin_function(Emitter *em, const char *name, LLVMTypeRef result, int parameter_count,
                   LLVMTypeRef *parameters);

/* `index` is LLVMAttributeFunctionIndex, or 1 for the first parameter. */
void add_attribute(Emitter *em, Val function, unsigned index, const char *name, uint64_t value);
void add_text_attribute(Emitter *em, Val function, const char *name, const char *value);

/* Tells LLVM what it may do with a call of a GPU's inline assembly. */
void mark_assembly(Emitter *em, Val call, bool is_pure);

/* Calls `visit` for each instruction of the module, with the builder just before it. */
void visit_instructions(Emitter *em, void (*visit)(Emitter *em, Val instruction));

/* A mutable local, which LLVM later puts in SSA. */
Val new_variable(Emitter *em, LLVMTypeRef type);
Val new_variable_with(Emitter *em, Val initial);
Val get_variable(Emitter *em, Val variable);
void set_variable(Emitter *em, Val variable, Val value);

/* Moves the builder back to the end of `block`, after it was placed before some earlier instruction. That
 * gave it the earlier instruction's source line, which this undoes. */
void resume_at_end(Emitter *em, LLVMBasicBlockRef block);

/* Ends the current block with a jump to a new one, and returns that. */
LLVMBasicBlockRef continue_in_new_block(Emitter *em);

typedef struct Branch {
  LLVMBasicBlockRef otherwise, end; /* NULL if there is no condition */
} Branch;

/* A NULL condition is true, and then begin_else must not be called. */
Branch begin_if(Emitter *em, Val condition);
void begin_else(Emitter *em, Branch *branch);
void end_if(Emitter *em, Branch branch);

/* Tells the back end which way a condition nearly always goes. */
Val likely(Emitter *em, Val condition);

typedef struct Loop {
  LLVMBasicBlockRef head, exit; /* NULL for a range of one iteration */
  Val index, end;
  int64_t step;
} Loop;

/* for (index = start; index < end; index += step), where the sum does not overflow. */
Loop begin_range(Emitter *em, Val start, Val end, int64_t step);

/* An endless loop, left by continue_if. */
Loop begin_loop(Emitter *em);
void continue_if(Emitter *em, Loop loop, Val condition);
void end_loop(Emitter *em, Loop loop);

/* line_tables.c */

/* Attributes the instructions that follow to the source line of `op`, or to none if that is NULL. Returns the
 * previous op, which the caller sets again when it has emitted this one. */
const Op *set_source_op(Emitter *em, const Op *op);

/* size.c */

/* Brings the total up to date, and throws KILN_ERROR_LIMIT if it is past the limit. Whatever may emit code
 * without bound calls this as it goes. */
void count_code(Emitter *em);

/* The same, for a new variable, which lies behind what has been counted. */
void count_variable(Emitter *em);

/* After LLVM's passes: tells the back end not to optimise any function for which that would take too long. */
void skip_optimizing_huge_functions(Emitter *em);

/* `subject` is what has that size, such as "the body". */
void check_code_size(const Emitter *em, int64_t size, int64_t limit, const char *subject);

/* elementwise.c */

/* One elementwise op. `operand` is the type of the last argument. */
Val emit_elementwise(Emitter *em, Opcode code, kiln_type result, kiln_type operand, int arg_count,
                     const Val *args);

/* The same for an op of the IR, on values for its operands. */
Val emit_op(Emitter *em, const Op *op, const Val *args);

/* How often a range with these i64 bounds runs, as an unsigned number. */
Val emit_iteration_count(Emitter *em, Val start, Val end, Val step);

/* lanes.c */

/* A function of the prelude, whose arguments all have the type `operand`. */
Val emit_prelude(Emitter *em, const char *name, kiln_type operand, int arg_count, const Val *args);

/* The combiner of a REDUCE or SCAN: `values` holds the earlier elements, then the later; the results replace
 * the earlier ones. Its loops run only for the `active` lanes, or for all if that is NULL. */
void emit_combiner(Emitter *em, const Op *op, Val *values, Val active);

/* arguments.c */

/* A tensor argument, as values. */
typedef struct TensorArgument {
  Val base;
  Val strides[KILN_MAX_RANK]; /* i64, in elements */
} TensorArgument;

typedef struct LaunchValues {
  Val *slots; /* each as an i64 */
  Val pid[3];
  int address_space;
} LaunchValues;

TensorArgument emit_tensor(Emitter *em, const LaunchValues *arguments, int parameter);

/* A CONSTANT, DIMENSION, SCALAR, PID, PROGRAMS, or an elementwise op on scalars; NULL for any other op. */
Val emit_scalar(Emitter *em, const LaunchValues *arguments, const Op *op);

/* How often a FOR of the kernel runs, as a signed i32 or i64. */
Val emit_for_iterations(Emitter *em, const Op *loop);

/* Opens a FOR of the kernel, and gives its index a value. The loop's own index counts the iterations. */
Loop begin_for(Emitter *em, const Op *loop);

/* One element's atomic op, which returns the old value. `scope` is LLVM's name for who must see it as
 * atomic. */
Val emit_atomic(Emitter *em, const Op *op, Val pointer, const Val *values, const char *scope);

/* Fills in the launch's AssertionReport if the op's condition is false, in the thread for which `is_reporter`
 * is true or NULL. `scope` is as for an atomic. */
void emit_assert(Emitter *em, const LaunchValues *arguments, const Op *op, Val is_reporter,
                 const char *scope);

/* The arguments of printf for one element of a PRINT, format first. Returns how many. */
enum { MAX_PRINT_ARGUMENTS = 6 + KILN_MAX_RANK };
int emit_print_arguments(Emitter *em, const LaunchValues *arguments, const Op *op, const Val *position,
                         Val value, Val *out);

#endif
