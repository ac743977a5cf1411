/* Rows of python/ops.h. */
// clang-format off
ACTION(backend_seed, "Bl", BACKEND(0), (uint64_t)LONG(1))
ACTION(backend_set_fusion, "Bb", BACKEND(0), FLAG(1))
OP_WITH_OUTPUTS(backend_sync, "B", 0, BACKEND(0))
OP_WITH_OUTPUTS(evaluate, "m", 0, TENSORS(0))
OP(to_backend, "Bt", T(1), BACKEND(0))
UNARY(assume_unchanged)
