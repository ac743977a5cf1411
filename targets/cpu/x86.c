#include "targets/cpu/x86.h"

#include "targets/cpu/compiler.h"

#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { AMX_SIDE = 16 };

/* LLVM turns pmaddwd and its addition into VNNI's one instruction, where there is that. */
static Val multiply_pairs(Emitter *em, kiln_type element, Val a, Val b, Val accumulators) {
  int lanes = lanes_of(accumulators);
  LLVMTypeRef halves =
      lanes_type(element == KILN_BF16 ? LLVMBFloatTypeInContext(em->context) : int_type(em, 16), 2 * lanes);
  Val args[] = {accumulators, reinterpret(em, a, halves), reinterpret(em, b, halves)};
  if (element == KILN_BF16)
    return call_intrinsic(em, "llvm.x86.avx512bf16.dpbf16ps.512", 0, NULL, 3, args);
  const char *name = lanes == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                     : lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                  : "llvm.x86.sse2.pmadd.wd";
  return binary(em, LLVMAdd, accumulators, call_intrinsic(em, name, 0, NULL, 2, args + 1));
}

static Val multiply_quads(Emitter *em, Val unsigned_bytes, Val signed_bytes, Val accumulators) {
  int lanes = lanes_of(accumulators);
  LLVMTypeRef bytes = lanes_type(int_type(em, 8), 4 * lanes);
  return call_intrinsic(
      em, lanes == 16 ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256", 0, NULL, 3,
      (Val[]){accumulators, reinterpret(em, unsigned_bytes, bytes), reinterpret(em, signed_bytes, bytes)});
}

/* For VNNI, A has been flipped to the signedness that B lacks. */
static Val multiply_words(Emitter *em, const MicroKernel *kernel, Val a, Val b, Val accumulators) {
  switch (kernel->packed) {
  case KILN_I8: return multiply_quads(em, a, b, accumulators);
  case KILN_U8: return multiply_quads(em, b, a, accumulators);
  default: return multiply_pairs(em, kernel->packed, a, b, accumulators);
  }
}

/* With AVX-512, LLVM's minimum and maximum of scalars lose a signalling NaN. */
static Val scalar_extreme(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  (void)result;
  if ((code != OP_MINIMUM && code != OP_MAXIMUM) || (operand != KILN_F32 && operand != KILN_F64) ||
      lanes_of(args[0]) > 1)
    return NULL;
  Val extreme =
      call_overloaded(em, code == OP_MINIMUM ? "llvm.minimum" : "llvm.maximum", 2, (Val[]){args[0], args[1]});
  return choose(em, LLVMBuildFCmp(em->builder, LLVMRealUNO, args[0], args[1], ""),
                LLVMConstReal(LLVMTypeOf(extreme), NAN), extreme);
}

/* x86's own minimum and maximum give `x` if the two are equal or either is NaN, and LLVM takes five instructions to
 * put that right. With a bound that is the same in all lanes, as in a clamp, one is enough: the rest depends on the
 * bound alone, and leaves the loop. It makes the result NaN, or gives a zero the bound's sign. */
static Val bounded(Emitter *em, Opcode code, kiln_type element, Val x, Val bound) {
  LLVMTypeRef type = LLVMTypeOf(x), bits = lanes_type(int_type(em, bits_of(element)), lanes_of(x));
  bool is_maximum = code == OP_MAXIMUM;
  Val rough =
      choose(em, LLVMBuildFCmp(em->builder, is_maximum ? LLVMRealOGT : LLVMRealOLT, bound, x, ""), bound, x);
  Val zero = LLVMConstNull(type), minus_zero = LLVMBuildFNeg(em->builder, zero, "");
  Val wins_ties = compare(em, LLVMIntEQ, reinterpret(em, bound, bits),
                          reinterpret(em, is_maximum ? zero : minus_zero, bits));
  Val matters = binary(em, LLVMOr, wins_ties, LLVMBuildFCmp(em->builder, LLVMRealUNO, bound, bound, ""));
  if (is_maximum)
    return binary(em, LLVMFAdd, rough, choose(em, matters, bound, minus_zero));
  Val added = reinterpret(em, choose(em, matters, bound, zero), bits);
  return reinterpret(em, binary(em, LLVMOr, reinterpret(em, rough, bits), added), type);
}

static bool is_splat(Val value) {
  bool is_same = LLVMIsAShuffleVectorInst(value) != NULL;
  for (unsigned lane = 0; is_same && lane < LLVMGetNumMaskElements(value); lane++)
    is_same = LLVMGetMaskValue(value, lane) == 0;
  return is_same;
}

static Val narrow_override(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  if ((code != OP_MINIMUM && code != OP_MAXIMUM) || !is_float(result) || is_narrow_float(operand))
    return NULL;
  return is_splat(args[1]) ? bounded(em, code, operand, args[0], args[1]) : NULL;
}

static Val wide_override(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  Val value = narrow_override(em, code, result, operand, args);
  return value ? value : scalar_extreme(em, code, result, operand, args);
}

static Val tile_number(Emitter *em, int tile) {
  return const_element(em, KILN_U8, (Bits)tile);
}

/* Palette 1, with eight tiles of 16 rows of 64 bytes. */
static void configure_tiles(Emitter *em) {
  enum { TILES = 8, ROW_BYTES_AT = 16, ROWS_AT = 48 };
  Val configuration = LLVMGetNamedGlobal(em->module, "tiles");
  if (!configuration) {
    char bytes[64] = {1};
    for (int tile = 0; tile < TILES; tile++) {
      bytes[ROW_BYTES_AT + 2 * tile] = 4 * AMX_SIDE;
      bytes[ROWS_AT + tile] = AMX_SIDE;
    }
    Val contents = LLVMConstStringInContext2(em->context, bytes, sizeof bytes, true);
    configuration = LLVMAddGlobal(em->module, LLVMTypeOf(contents), "tiles");
    LLVMSetInitializer(configuration, contents);
    LLVMSetGlobalConstant(configuration, true);
    LLVMSetLinkage(configuration, LLVMPrivateLinkage);
  }
  call_intrinsic(em, "llvm.x86.ldtilecfg", 0, NULL, 1, &configuration);
}

static void release_tiles(Emitter *em) {
  call_intrinsic(em, "llvm.x86.tilerelease", 0, NULL, 0, NULL);
}

static void move_tile(Emitter *em, int tile, Val address, Val row_bytes, TileMove move) {
  static const char *const names[] = {[TILE_LOAD] = "llvm.x86.tileloadd64",
                                      [TILE_LOAD_ONCE] = "llvm.x86.tileloaddt164",
                                      [TILE_STORE] = "llvm.x86.tilestored64"};
  call_intrinsic(em, names[move], 0, NULL, 3, (Val[]){tile_number(em, tile), address, row_bytes});
}

static void multiply_tiles(Emitter *em, const MicroKernel *kernel, int accumulators, int a, int b) {
  const char *name = kernel->packed == KILN_BF16 ? "llvm.x86.tdpbf16ps"
                     : kernel->packed == KILN_I8 ? "llvm.x86.tdpbssd"
                                                 : "llvm.x86.tdpbuud";
  call_intrinsic(em, name, 0, NULL, 3,
                 (Val[]){tile_number(em, accumulators), tile_number(em, a), tile_number(em, b)});
}

/* Linux wants to be asked first, since the tiles make a signal's frame 8 KiB larger. */
static bool may_use_amx(void) {
#ifdef __x86_64__
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
  return false;
#endif
}

void x86_complete_target(CpuTarget *target, const char *features) {
  static const CpuMatrixUnit amx = {configure_tiles, release_tiles, move_tile, multiply_tiles};
  CpuMachine *machine = &target->machine;
  bool is_wide = machine->vector_bytes == 64;
  bool has_amx =
      is_wide && has_feature(features, "+amx-bf16") && has_feature(features, "+amx-int8") && may_use_amx();
  bool has_vnni = has_feature(features, is_wide ? "+avx512vnni" : "+avxvnni");
  const struct {
    bool is_available;
    MicroKernel kernel;
  } best_first[] = {
      {has_amx, {"AMX", KILN_BF16, KILN_BF16, .tile_side = AMX_SIDE}},
      {has_amx, {"AMX", KILN_I8, KILN_I8, .tile_side = AMX_SIDE}},
      {has_amx, {"AMX", KILN_U8, KILN_U8, .tile_side = AMX_SIDE}},
      {has_vnni, {"VNNI", KILN_I8, KILN_I8, .flips_a = true}},
      {has_vnni, {"VNNI", KILN_U8, KILN_U8, .flips_a = true}},
      {is_wide && has_feature(features, "+avx512bf16"), {"AVX-512 BF16", KILN_BF16, .packed = KILN_BF16}},
      {true, {"pmaddwd", KILN_I8, .packed = KILN_I16}},
      {true, {"pmaddwd", KILN_U8, .packed = KILN_I16}},
      {true, {"pmaddwd", KILN_I16, .packed = KILN_I16}},
  };
  _Static_assert(COUNT_OF(best_first) <= MAX_MICRO_KERNELS, "the machine has room for them all");
  for (int i = 0; i < COUNT_OF(best_first); i++)
    if (best_first[i].is_available)
      machine->micro_kernels[machine->micro_kernel_count++] = best_first[i].kernel;
  target->multiply_words = multiply_words;
  target->matrix_unit = has_amx ? &amx : NULL;
  target->override = is_wide ? wide_override : narrow_override;
}
