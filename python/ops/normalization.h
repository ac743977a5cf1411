/* Rows of python/ops.h. */
// clang-format off
OP(softmax, "ti", T(0), INT(1))
OP(log_softmax, "ti", T(0), INT(1))
OP(softmax_backward, "tti", T(0), T(1), INT(2))
OP(log_softmax_backward, "tti", T(0), T(1), INT(2))
OP_WITH_INDICES(cross_entropy, "bttoilf", T(1), T(2), T(3), INT(4), LONG(5), REAL(6))
OP(cross_entropy_backward, "tttooilf", T(0), T(1), T(2), T(3), T(4), INT(5), LONG(6), REAL(7))
OP(layer_norm, "tooif", T(0), T(1), T(2), INT(3), REAL(4))
OP_WITH_OUTPUTS(layer_norm_with_statistics, "tooif", 3, T(0), T(1), T(2), INT(3), REAL(4), RESULT(0), RESULT(1), RESULT(2))
OP_WITH_OUTPUTS(layer_norm_backward, "ttttoibbb", 3, T(0), T(1), T(2), T(3), T(4), INT(5),
  IF_FLAG(6, 0), IF_FLAG(7, 1), IF_FLAG(8, 2))
OP(rms_norm, "toif", T(0), T(1), INT(2), REAL(3))
OP_WITH_OUTPUTS(rms_norm_with_statistics, "toif", 2, T(0), T(1), INT(2), REAL(3), RESULT(0), RESULT(1))
OP_WITH_OUTPUTS(rms_norm_backward, "tttoibb", 2, T(0), T(1), T(2), T(3), INT(4), IF_FLAG(5, 0), IF_FLAG(6, 1))
OP(batch_norm, "tttoof", T(0), T(1), T(2), T(3), T(4), REAL(5))
OP_WITH_OUTPUTS(batch_norm_training, "tooooff", 5, T(0), T(1), T(2), T(3), T(4), REAL(5), REAL(6),
  RESULT(0), RESULT(1), RESULT(2), RESULT(3), RESULT(4))
OP_WITH_OUTPUTS(batch_norm_backward, "ttttobbbb", 3, T(0), T(1), T(2), T(3), T(4), FLAG(5),
  IF_FLAG(6, 0), IF_FLAG(7, 1), IF_FLAG(8, 2))
OP_WITH_OUTPUTS(group_norm, "tloof", 3, T(0), LONG(1), T(2), T(3), REAL(4), RESULT(0), RESULT(1), RESULT(2))
OP_WITH_OUTPUTS(group_norm_backward, "ttttobbb", 3, T(0), T(1), T(2), T(3), T(4),
  IF_FLAG(5, 0), IF_FLAG(6, 1), IF_FLAG(7, 2))
