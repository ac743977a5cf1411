#include "targets/cpu/x86.h"

#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

Val x86_multiply_pairs(Emitter *em, kiln_type element, Val a, Val b, Val sums) {
  int lanes = lanes_of(sums);
  LLVMTypeRef halves =
      lanes_type(element == KILN_BF16 ? LLVMBFloatTypeInContext(em->context) : int_type(em, 16), 2 * lanes);
  Val args[] = {sums, reinterpret(em, a, halves), reinterpret(em, b, halves)};
  if (element == KILN_BF16)
    return call_intrinsic(em, "llvm.x86.avx512bf16.dpbf16ps.512", 0, NULL, 3, args);
  const char *name = lanes == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                     : lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                  : "llvm.x86.sse2.pmadd.wd";
  return binary(em, LLVMAdd, sums, call_intrinsic(em, name, 0, NULL, 2, args + 1));
}

Val x86_multiply_quads(Emitter *em, Val unsigned_bytes, Val signed_bytes, Val sums) {
  int lanes = lanes_of(sums);
  LLVMTypeRef bytes = lanes_type(int_type(em, 8), 4 * lanes);
  return call_intrinsic(
      em, lanes == 16 ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256", 0, NULL, 3,
      (Val[]){sums, reinterpret(em, unsigned_bytes, bytes), reinterpret(em, signed_bytes, bytes)});
}

Val x86_scalar_extreme(Emitter *em, Opcode code, kiln_type result, kiln_type operand, const Val *args) {
  (void)result;
  if ((code != OP_MINIMUM && code != OP_MAXIMUM) || (operand != KILN_F32 && operand != KILN_F64) ||
      lanes_of(args[0]) > 1)
    return NULL;
  Val extreme =
      call_overloaded(em, code == OP_MINIMUM ? "llvm.minimum" : "llvm.maximum", 2, (Val[]){args[0], args[1]});
  return choose(em, LLVMBuildFCmp(em->builder, LLVMRealUNO, args[0], args[1], ""),
                LLVMConstReal(LLVMTypeOf(extreme), NAN), extreme);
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
      bytes[ROW_BYTES_AT + 2 * tile] = 4 * MATRIX_UNIT_SIDE;
      bytes[ROWS_AT + tile] = MATRIX_UNIT_SIDE;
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
                                      [TILE_STREAM] = "llvm.x86.tileloaddt164",
                                      [TILE_STORE] = "llvm.x86.tilestored64"};
  call_intrinsic(em, names[move], 0, NULL, 3, (Val[]){tile_number(em, tile), address, row_bytes});
}

static void multiply_tiles(Emitter *em, kiln_type element, int sums, int a, int b) {
  const char *name = element == KILN_BF16 ? "llvm.x86.tdpbf16ps"
                     : element == KILN_I8 ? "llvm.x86.tdpbssd"
                                          : "llvm.x86.tdpbuud";
  call_intrinsic(em, name, 0, NULL, 3,
                 (Val[]){tile_number(em, sums), tile_number(em, a), tile_number(em, b)});
}

/* Linux wants to be asked first, since the tiles make a signal's frame 8 KiB larger. */
const CpuMatrixUnit *x86_matrix_unit(void) {
#ifdef __x86_64__
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  bool is_allowed = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
  bool is_allowed = false;
#endif
  static const CpuMatrixUnit unit = {configure_tiles, release_tiles, move_tile, multiply_tiles};
  return is_allowed ? &unit : NULL;
}
