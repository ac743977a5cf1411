/* Rows of python/ops.h. */
// clang-format off
#define WINDOW_LETTERS "ssssbb"
#define WINDOW(n) OPTIONS(kiln_window_options, .kernel_size = SPATIAL(n), .stride = SPATIAL((n) + 1), \
  .padding = SPATIAL((n) + 2), .dilation = SPATIAL((n) + 3), .ceil_mode = FLAG((n) + 4), .exclude_padding = FLAG((n) + 5))

OP(unfold, "t" WINDOW_LETTERS, T(0), WINDOW(1))
OP_WITH_INDICES(max_pool, "bt" WINDOW_LETTERS, T(1), WINDOW(2))
OP(max_pool_backward, "ttt" WINDOW_LETTERS, T(0), T(1), T(2), WINDOW(3))
OP(avg_pool, "t" WINDOW_LETTERS, T(0), WINDOW(1))
OP(avg_pool_backward, "tt" WINDOW_LETTERS, T(0), T(1), WINDOW(2))
OP_WITH_INDICES(adaptive_max_pool, "bts", T(1), SIZES(2))
TERNARY(adaptive_max_pool_backward)
OP(adaptive_avg_pool, "ts", T(0), SIZES(1))
BINARY(adaptive_avg_pool_backward)
OP(interpolate, "tsib", T(0), SIZES(1), INT(2), FLAG(3))
OP(interpolate_backward, "ttib", T(0), T(1), INT(2), FLAG(3))

#define GRID(n) OPTIONS(kiln_grid_options, .mode = INT(n), .padding = INT((n) + 1), .align_corners = FLAG((n) + 2))

OP(grid_sample, "ttiib", T(0), T(1), GRID(2))
OP_WITH_OUTPUTS(grid_sample_backward, "tttiibbb", 2, T(0), T(1), T(2), GRID(3), IF_FLAG(6, 0), IF_FLAG(7, 1))
