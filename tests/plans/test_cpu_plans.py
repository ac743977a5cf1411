"""What a CPU's plan chooses for the examples, and what it says when one edit costs a fast path."""

import re

import pytest

A, B = "a[m +: BM, k +: BK]", "b[k +: BK, n +: BN]"
DOT, STORE = "acc = dot(", "c[m +: BM, n +: BN] = acc"
INOUT = ("out c", "inout c")
TURN_A, TURN_B = (A, "transpose(a[k +: BK, m +: BM])"), (B, "transpose(b[n +: BN, k +: BK])")


@pytest.fixture
def matmul(plan_of):
    def plan(*edits, target="x86-64-v3", **defines):
        return plan_of("matmul", target, edits=edits, **{"BM": 128, "BN": 256, "BK": 32} | defines)

    return plan


def test_the_matmul_takes_every_fast_path(matmul):
    plan = matmul()
    assert plan.text.startswith("kernel matmul for x86-64-v3: BM=128 BN=256 BK=32\n")
    assert plan.in_order(
        "for, carrying f32[128, 256] @1024, which the first dot starts",
        "f32[128, 256] @1024 = dot {load a}, {load b}, {@1024}, of depth 256 by K blocking",
        "A: read where it lies",
        "B: packed into",
        "in a packed-panel cache",
        "direct store to c",
        "skinny, if at most 4 rows are kept",
        "store c f32[128, 256] {@1024}",
    )
    assert plan.remarks == []


@pytest.mark.parametrize(
    ("target", "micro_kernel"),
    [
        ("x86-64", "SSE2, 6x8"),
        ("x86-64-v3", "FMA, 6x16"),
        ("x86-64-v4", "FMA, 6x64"),
        ("aarch64", "NEON, 6x16"),
    ],
)
def test_the_micro_kernel_fills_the_targets_registers(matmul, target, micro_kernel):
    assert f"micro-kernel: {micro_kernel}, on words of 1 f32" in matmul(target=target)


def test_bytes_go_two_to_a_word_if_the_dot_is_wide_enough(plan_of):
    wide, narrow = (plan_of("matmul_i8", "x86-64-v3", BM=64, BN=columns) for columns in (64, 4))
    assert "micro-kernel: pmaddwd, 6x16, on words of 2 i16" in wide
    assert "on words of 1 i32" in narrow
    assert narrow.has_remark("no pmaddwd: the result has 4 columns, and a vector has 8", at="dot(")


def test_a_few_rows_pack_nothing(matmul):
    plan = matmul(BM=4)
    assert "skinny: B is read once along axis 1" in plan and "micro-kernel" not in plan


def test_a_skinny_dot_does_not_repeat_math_functions_past_the_limit_on_code(matmul, tool):
    plan = matmul((B, "sin(" * 25 + B + ")" * 25), target="x86-64-v4", BM=4, BN=64)
    assert "skinny: B is read once" in plan and "streams" not in plan
    tool("irdump", "kernel.kiln", "--emit=llvm", "--target=x86-64-v4", "-DBM=4", "-DBN=64", "-DBK=32")


@pytest.mark.parametrize(
    ("edits", "rows", "operands", "a", "b"),
    [
        ([TURN_A], 128, "{load a, permute}, {load b}", "packed along its columns", "packed"),
        ([TURN_B], 128, "{load a}, {load b, permute}", "read where it lies", "transposed and packed"),
        ([TURN_B], 32, "{load b}, {load a, permute}", "read where it lies", "transposed and packed"),
        ([TURN_A, TURN_B], 128, "{load b}, {load a}", "read where it lies", "packed"),
    ],
)
def test_each_layout_transposes_as_little_as_it_can(matmul, edits, rows, operands, a, b):
    plan = matmul(*edits, BM=rows)
    assert plan.in_order(f"= dot {operands}", "by K blocking", f"A: {a}\n", f"B: {b} into", "panel cache of")


def test_swapped_operands_turn_their_result_round_only_after_the_loop(matmul):
    plan = matmul(TURN_A, TURN_B)
    assert plan.in_order("for, carrying f32[256, 128] @1024", "| f32[128, 256] @", "= {@1024, permute}")
    assert plan.text.count("transposed in blocks") == 1


@pytest.mark.parametrize(("rows", "columns"), [(1, 0), (2, 1)])
def test_programs_run_along_the_grid_axis_that_keeps_b(matmul, rows, columns):
    plan = matmul(
        ("m = pid(0)", f"m = pid({rows})"),
        ("n = pid(1)", f"n = pid({columns})"),
        ("grid cdiv(M, BM), cdiv(N, BN)", "grid M, M, M"),
    )
    assert f"programs run along grid axis {rows}" in plan and "in a packed-panel cache" in plan
    assert "grid axis" not in matmul()


@pytest.mark.parametrize(
    "edits",
    [
        [("for k in 0 .. K step BK {", "for i in 0 .. cdiv(K, BK) {\n    k = i * BK")],
        [(A, f"where(k + arange(BK) < N, {A}, 0)")],
        [(B, f"{B} * a[0, k // 128]")],
        [(B, f"{B}, dot(a[m + 1 +: BM, k +: BK], {B}"), ("acc)", "acc))")],
    ],
)
def test_k_blocking_survives_counted_steps_masks_scales_and_chains(matmul, edits):
    plan = matmul(*edits)
    assert plan.text.count("of depth 256 by K blocking") == plan.source.count("dot(")


def test_a_direct_store_takes_an_epilogue_with_a_bias(matmul):
    plan = matmul((STORE, "c[m +: BM, n +: BN] = maximum(acc + b[0, n +: BN][None, :], 0)"))
    assert plan.in_order("{load b}, 32 lanes", "for, carrying", "with its epilogue after each block of rows")
    assert plan.remarks == []


@pytest.mark.parametrize(
    ("edits", "lost", "remark", "at"),
    [
        ([("step BK", "step N")], "by K blocking", "the loop's step is not a positive constant", DOT),
        ([(A, "a[m +: BM, k * 2 +: BK]")], "by K blocking", "A is not computed from windows that slide", DOT),
        (
            [
                ("  for k", "  count = 0.0\n  for k"),
                ("  }", "    count += 1\n  }"),
                (STORE, f"{STORE} / count"),
            ],
            "by K blocking",
            "the loop carries other values too",
            DOT,
        ),
        ([(A, f"{A} * 2")], "A: read where", "it is computed after it is loaded", DOT),
        ([("n = pid(1)", "n = pid(0)")], "cache of", "B changes along the grid axis", DOT),
        (
            [INOUT, (B, "c[k +: BK, n +: BN]")],
            "cache of",
            "B comes from a tensor that the kernel writes",
            DOT,
        ),
        (
            [("  for k", "  top = 0.0\n  for k"), ("  }", "    top += 1\n  }"), (STORE, f"{STORE} - top")],
            "direct store to",
            "its epilogue is long, or needs more",
            "- top",
        ),
        ([(STORE, f"if K > 0 {{ {STORE} }}")], "direct store to", "it is in a branch", "if K > 0"),
    ],
)
def test_an_edit_of_the_matmul_costs_a_fast_path(matmul, edits, lost, remark, at):
    plan = matmul(*edits)
    assert lost in matmul() and lost not in plan
    assert plan.has_remark(remark, at=at)


def test_softmax_stores_what_two_nests_read_and_fuses_the_rest(plan_of):
    plan = plan_of("softmax", "x86-64-v3", N=1024)
    assert plan.in_order(
        "f32[1024] @1024 = {load x}, 32 lanes along axis 0",
        "reduce maximum {@1024}, in the nest above",
        "= {@1024, sub, exp}, 32 lanes along axis 0, prefetching 8/8 of the next x",
        "in the nest above",
        "store y f32[1024] {",
    )
    assert plan.remarks == []


def test_a_transpose_goes_through_registers(plan_of):
    assert "{load x, permute}, transposed in blocks of 8" in plan_of("transpose", "x86-64-v3", BR=64, BN=64)


def test_only_long_rows_merge_their_iterations(plan_of):
    long, short = (
        plan_of("column_sum", "x86-64-v3", BR=rows, BN=columns) for rows, columns in [(8, 1024), (128, 32)]
    )
    assert "with 8 iterations merged" in long and long.remarks == []
    assert "merged into" not in short
    assert short.has_remark("not contiguous rows of at least 2048 bytes", at="partial +=")


def test_rows_from_a_loaded_start_merge_as_many_iterations(plan_of):
    source = """kernel segments(x: f32[R, 1024], starts: i32[S], out y: f32[S, 1024])
  grid S
{
  total = full(f32[1024], 0)
  for r in 0 .. 100 { total += x[starts[pid(0)] + r, 0 +: 1024] }
  y[pid(0), 0 +: 1024] = total
}
"""
    plan = plan_of(source, "x86-64-v3")
    assert "with 8 iterations merged" in plan and "and prefetch" not in plan


def test_a_huge_output_is_written_round_the_caches_if_it_is_aligned(plan_of):
    aligned, unaligned = (plan_of("softmax", "x86-64-v3", R=65536, N=columns) for columns in (1024, 1023))
    assert ", non-temporal" in aligned and aligned.remarks == []
    assert ", non-temporal" not in unaligned
    assert unaligned.has_remark("no non-temporal store", at="y[pid(0)")


def test_what_goes_one_element_at_a_time_has_a_remark(plan_of):
    source = """fn later(a, b) { if b != 0 { a = b }; return a }
kernel slow(x: f32[N, N], inout y: f32[N])
  grid 1
{
  column = x[0 +: 64, 3]
  last = scan(later, 0, column)
  atomic_max(y[0 +: 64], last)
}
"""
    plan = plan_of(source, "x86-64-v3")
    assert plan.has_remark("this load gathers its elements one by one", at="column = ")
    assert plan.has_remark("this combiner is long or has branches", at="last = ")
    assert plan.has_remark("each element of this atomic is a locked instruction", at="atomic_max")
    assert plan.has_remark("only 'atomic_add' takes whole rows", at="atomic_max")


def test_a_gemv_unpacks_its_weights_in_registers(plan_of):
    plan = plan_of("matmul_int4", "x86-64-v3", BM=1, BN=64, BK=128)
    assert plan.in_order(
        "f32[64, 32] @",
        "= {load scales}",
        "dot {load a}, {load packed, cast, and, reshape, shr, reshape, concat, reshape, cast",
        "of depth 4096 by K blocking",
        "skinny: B is read once along axis 0",
        "without interleaving, in up to 2 streams with no bounds checks, prefetching",
    )
    assert plan.remarks == []


def test_a_matmul_unpacks_its_weights_as_it_packs_them(plan_of):
    sizes = {"BM": 128, "BN": 64, "BK": 128}
    plan = plan_of("matmul_int4", "x86-64-v3", **sizes)
    assert plan.in_order("dot {load a}, {load packed", "by K blocking", "B: transposed and packed")
    assert plan.remarks == []
    spaced = plan_of("matmul_int4", "x86-64-v3", edits=[("(k // 2)", "k")], **sizes)
    assert "by K blocking" not in spaced
    assert spaced.has_remark("B is not computed from windows that slide", at=DOT)


def test_paged_decoding_reads_its_cache_once_and_a_step_ahead(plan_of):
    sizes = {"G": 4, "D": 64, "PAGE": 16, "BT": 32}
    assert plan_of("paged_decode", "x86-64-v3", **sizes).in_order(
        "load k_cache and prefetch, permute}",
        "skinny: B is read once along axis 0, in 16 lanes for 4 rows",
        "load v_cache and prefetch}",
        "skinny: B is read once along axis 1, in 16 lanes for 4 rows",
    )
    unpaged = plan_of("paged_decode", "x86-64-v3", edits=[("block_table[b, token // PAGE]", "b")], **sizes)
    assert "and prefetch" not in unpaged


def test_both_dots_of_a_gated_mlp_get_k_blocking(plan_of):
    plan = plan_of("gated_mlp", "x86-64-v3", BM=128, BN=128, BK=32)
    assert plan.text.count("of depth 256 by K blocking") == 2
    assert plan.text.count("which the first dot starts") == 2


def test_nbody_updates_its_three_sums_in_place_in_one_nest(plan_of):
    plan = plan_of("nbody", "x86-64-v3", BI=16, BJ=32)
    tiles = re.findall(r"f32\[16, 32\] (@\d+) = {(@\d+).*}, (.*)", plan.text)
    assert [nest for _, _, nest in tiles] == ["32 lanes along axis 1", *["in the nest above"] * 2]
    assert all(new == old for new, old, _ in tiles)
    assert plan.remarks == []


def test_kmeans_finds_the_least_distance_once_as_it_computes_them(plan_of):
    plan = plan_of("kmeans", "x86-64-v3", BM=64, BC=64, D=32)
    nests = re.findall(r"f32\[64\] @\d+ = reduce (\w+) .*}, (.*)", plan.text)
    assert nests == [("add", "in the nest above"), ("minimum", "in the nest above")]
    assert plan.remarks == []


def test_segment_sum_adds_whole_rows(plan_of):
    plan = plan_of("segment_sum", "x86-64-v3", BN=4, BD=128)
    assert "32 lanes along axis 1, under a lock for each row" in plan
    assert plan.remarks == []


@pytest.mark.parametrize(
    ("edits", "columns", "reason"),
    [
        ([], 4, "no window of 8 or more elements"),
        ([("  atomic_add(", "  sums[n +: BN, d +: BD] = atomic_add(")], 128, "its old values are used"),
        ([("  atomic_add(", "  atomic_max(sums[0, 0], 1)\n  atomic_add(")], 128, "those of another atomic"),
    ],
)
def test_an_edit_of_segment_sum_costs_its_row_locks(plan_of, edits, columns, reason):
    plan = plan_of("segment_sum", "x86-64-v3", edits=edits, BN=4, BD=columns)
    assert "under a lock" not in plan
    assert plan.has_remark(reason, at="atomic_add")


def test_a_combiner_of_ones_own_takes_whole_vectors(plan_of):
    source = """fn chain(a1, b1, a2, b2) { return a1 * a2, b1 * a2 + b2 }
kernel recurrence(a: f32[R, 256], b: f32[R, 256], out y: f32[R, 256])
  grid R
{
  scale, state = scan(chain, 0, a[pid(0), 0 +: 256], b[pid(0), 0 +: 256])
  y[pid(0), 0 +: 256] = state
}
"""
    plan = plan_of(source, "x86-64-v3")
    assert "{load a}, {load b}, 8 lanes along axis 0" in plan and plan.remarks == []


@pytest.mark.parametrize(("term", "loops"), [("abs(x - y)", 2), ("exp(x - y)", 1)])
def test_only_cheap_outer_products_are_unrolled(plan_of, term, loops):
    source = f"""kernel distances(a: f32[D, 32], b: f32[D, 64], out c: f32[32, 64])
  grid 1
{{
  acc = full(f32[32, 64], 0)
  for k in 0 .. D {{
    x = a[k, 0 +: 32][:, None]; y = b[k, 0 +: 64][None, :]
    acc += {term}
  }}
  c[0 +: 32, 0 +: 64] = acc
}}
"""
    text = plan_of(source, "x86-64-v3").text
    assert text.count("| for, carrying") == text.count("|   f32[32, 64] @") == loops


def test_a_stencil_checks_each_line_once_and_loads_at_its_stride(plan_of):
    source = """kernel pool(x: f32[H, W], out y: f32[R, N])
  grid R
{
  let row, column = 2 * pid(0), 2 * arange(64)
  y[pid(0), 0 +: 64] = x[row, column] + x[row, column + 1] + x[row + 1, column] + x[row + 1, column + 1]
}
"""
    plan = plan_of(source, "x86-64-v3")
    assert "with bounds checked by the line" in plan and plan.remarks == []
    assert plan_of(source, "x86-64-v3", edits=[("2 * arange", "5 * arange")]).has_remark("gathers", "y[pid")
