"""What a GPU's plan chooses for the examples, and what it says when one edit costs a fast path."""

import pytest

A, B = "a[m +: BM, k +: BK]", "b[k +: BK, n +: BN]"
DOT, STORE = "acc = dot(", "c[m +: BM, n +: BN] = acc"
INOUT = ("out c", "inout c")


@pytest.fixture
def matmul(plan_of):
    def plan(*edits, target="sm_90a", element="bf16", options=(), **defines):
        pins = {"BM": 128, "BN": 128, "BK": 64, "gpu_warps": 8, "gpu_stages": 3, "gpu_cluster": 1}
        pins |= {"gpu_blocks": 1} | defines
        return plan_of("matmul", target, "--float", element, *options, edits=edits, **pins)

    return plan


@pytest.fixture
def attention(plan_of):
    def plan(*edits, **defines):
        pins = {"D": 128, "BQ": 128, "BK": 128, "gpu_warps": 8, "gpu_stages": 2, "gpu_blocks": 1}
        return plan_of("attention", "sm_90a", "--float", "bf16", edits=edits, **pins | defines)

    return plan


def test_an_epilogue_reads_small_tiles_from_stages(matmul):
    edits = (
        ("out c", "bias: float[N], r: float[M, N], out c"),
        (STORE, f"{STORE} + bias[n +: BN] + r[m +: BM, n +: BN]"),
    )
    assert matmul(*edits).in_order(
        "fill buffer2", "fill buffer3", "consumers", "read buffer2", "read buffer3"
    )
    assert matmul(*edits, BN=256).in_order("consumers", "read buffer2", "load r")


def test_the_matmul_takes_every_fast_path_of_hopper(matmul):
    plan = matmul()
    assert plan.text.startswith(
        "kernel matmul for sm_90a: BM=128 BN=128 BK=64 gpu.warps=8 gpu.stages=3 gpu.cluster=1 gpu.blocks=1\n"
    )
    assert plan.in_order("384 threads", "persistent, grouped tile order", "warp specialisation")
    assert (
        plan.text.count("3 stages of 16384 bytes, along axis 1 with a swizzle of 128, filled by TMA\n") == 2
    )
    assert plan.in_order(
        "producers: 4 warps, 40 registers", "for", "fill buffer0", "fill buffer1", "consumers: 8 warps"
    )
    assert plan.in_order(
        "wait_full pipeline0",
        "= wgmma m64n128k16 buffer0, buffer1",
        "wait_wgmma but the last",
        "release pipeline0",
        "tma_store c",
    )
    assert "pipeline0, for buffer0 buffer1: full after 1 arrival, empty after 8" in plan
    assert "#0: registers j0 j3 j4 j5 j6 i3; lanes j1 j2 i0 i1 i2; warps i4 i5 i6" in plan
    assert "barrier\n" not in plan and "scratch" not in plan
    assert plan.remarks == []


def test_attention_runs_ahead_and_keeps_its_probabilities_in_registers(attention):
    plan = attention()
    assert "persistent, sorted by length on grid axis 0" in plan
    scores, values = "buffer0, buffer1 transposed, 0", "wgmma m64n128k16 t"
    assert plan.in_order(scores, "for", "flushing subnormals", "wait_wgmma", "pack", "has_next")
    assert plan.in_order("has_next", scores, values, "but the last 1", "else", values, "break")
    assert plan.text.count("by registers and 2 shuffles") == 2
    assert "scratch" not in plan
    assert plan.remarks == []


def test_each_target_uses_the_capabilities_that_it_has(matmul):
    ampere, amd = matmul(target="sm_80"), matmul(target="gfx942", gpu_warps=4)
    assert ampere.text.count("filled by cp.async") == 2
    assert "mma m16n8k16 buffer0 by ldmatrix, buffer1 by ldmatrix.trans" in ampere
    assert "setmaxnreg" not in ampere and "TMA" not in ampere and ampere.remarks == []
    assert amd.in_order("barrier", "fill buffer0", "barrier", "mma m16n16k16")
    assert "producers" not in amd
    assert amd.has_remark("not pipelined: the target has no mbarriers", at=DOT)


def test_clusters_multicast_the_operand_that_neighbours_share(matmul):
    plan = matmul(BN=256, gpu_cluster=2)
    assert "clusters of 2 on grid axis 0" in plan
    assert plan.in_order("load a", "filled by TMA\n", "load b", "filled by TMA multicast\n")


@pytest.mark.parametrize(
    ("edit", "fill", "remark"),
    [
        (
            (A, f"float({A} * b[m +: BM, k +: BK])"),
            "the producers' registers",
            "it is computed after it is loaded",
        ),
        ((A, f"{A} else 1"), "the producers' registers", "it reads something other than 0 out of bounds"),
        (
            (A, "a[m +: BM, k + 1 +: BK]"),
            "the producers' registers",
            "not known to start on a multiple of 16 bytes",
        ),
        ((A, "a[(m + arange(BM)) % 7, k +: BK]"), "cp.async", "no TMA: its rows are gathered"),
        ((A, "a[m +: BM until M - 1, k +: BK]"), "cp.async", "no TMA: a window ends before the tensor does"),
        ((A, "c[m +: BM, k +: BK]"), "the consumers", "it depends on a tensor that the kernel writes"),
        ((A, f"float(cumsum({A}, 1))"), "the consumers", "it depends on a reduction, a scan"),
    ],
)
def test_an_edit_of_an_operand_costs_tma(matmul, edit, fill, remark):
    plan = matmul(INOUT, edit)
    assert plan.in_order("buffer0", f"filled by {fill}", "buffer1", "filled by TMA")
    assert plan.has_remark(remark, at=DOT)


@pytest.mark.parametrize(
    ("settings", "method", "remark"),
    [
        ({"element": "f32"}, "fma dot", "they round f32 operands, which only the fast variant allows"),
        ({"element": "f64", "BM": 64, "BN": 64}, "fma dot", "Kiln has no matrix instruction for f64"),
        ({"BK": 8}, "fma dot", "the dot is 128x128x8 (MxNxK), and they need a K of 16"),
        ({"BM": 4}, "mma m16n8k16", "no wgmma: the dot has 4 rows"),
        ({"BM": 32}, "mma m16n8k16", "no wgmma: the dot has 32 rows"),
        ({"gpu_warps": 2, "BM": 64}, "mma m16n8k16", "no wgmma: gpu.warps is 2"),
        ({"BN": 8}, "mma m16n8k16", "no wgmma: the rows of B are 16 bytes long"),
        ({"element": "f32", "options": ["--fast"]}, "mma m16n8k8", "no wgmma: B is not contiguous along K"),
    ],
)
def test_a_dot_says_why_it_has_a_slower_instruction(matmul, settings, method, remark):
    plan = matmul(**settings)
    assert f"= {method} " in plan
    assert plan.has_remark(remark, at=DOT)


@pytest.mark.parametrize(
    ("edit", "defines", "remark"),
    [
        ((STORE, "c[m +: BM, n + 1 +: BN] = acc"), {}, "the window's start is not known to be aligned"),
        ((STORE, "c[m - 1 +: BM, n +: BN] = acc"), {}, "a subscript may be negative"),
        ((STORE, "c[m +: BM, n +: BN] = acc + c[m +: BM, n +: BN]"), {}, "another access to the tensor"),
        ((STORE, f"for i in 0 .. K {{ {STORE} }}"), {}, "it is inside a loop"),
        (
            (STORE, "c[0, 0] = sum(sum(atomic_add(c[m +: BM, n +: BN], acc), 0), 0)"),
            {},
            "old values are used",
        ),
        ((STORE, STORE), {"gpu_stages": 7}, "the operands' stages leave too little shared memory"),
    ],
)
def test_a_store_says_why_it_is_not_by_tma(matmul, edit, defines, remark):
    plan = matmul(INOUT, edit, **defines)
    assert "tma_store" not in plan and "tma_add" not in plan
    assert plan.has_remark("no TMA store", at="c[") and plan.has_remark(remark, at="c[")


@pytest.mark.parametrize(
    ("defines", "remark"),
    [({"gpu_stages": 1}, "gpu.stages is 1"), ({"gpu_warps": 16, "BM": 256}, "gpu.warps is over 8")],
)
def test_knobs_can_turn_pipelining_off(matmul, defines, remark):
    plan = matmul(**defines)
    assert "one block for each program" in plan and "producers:" not in plan
    assert plan.has_remark(f"not pipelined: {remark}", at=DOT)


def test_a_result_that_the_loop_reads_is_waited_for(matmul):
    plan = matmul((f"{B}, acc)", f"{B}, acc) * 0.5"))
    assert plan.in_order("= wgmma", "= wait_wgmma", "release pipeline0\n") and "but the last" not in plan
    assert plan.has_remark("does not run on into the next iteration: its result is used", at=DOT)


def test_a_wgmma_whose_a_comes_through_shared_memory_ends_in_its_iteration(attention):
    plan = attention(BQ=64, gpu_warps=8)
    assert "but the last" not in plan
    assert plan.has_remark("its A is not computed in the registers that it reads", at="acc = dot(")


def test_a_kernel_that_must_run_once_has_no_clusters(matmul):
    plan = matmul((STORE, f"{STORE}\n  c[0, 0] = 1"), gpu_cluster=2)
    assert "clusters of 2" not in plan
    assert plan.has_remark("no clusters, though gpu.cluster is 2", at=DOT)


def test_two_warpgroups_ping_pong_if_the_scores_cannot_run_ahead(attention):
    keys_as_values = ("v[b, h, t +: BK, 0 +: D]", "k[b, h, t +: BK, 0 +: D]")
    plan = attention(keys_as_values)
    assert plan.in_order("with ping-pong", "transposed, 0", "pass_turn", "exp2", "take_turn", "= wgmma")
    assert plan.has_remark("not run an iteration ahead: something else reads a stage", at="score = dot(")
    plan = attention(keys_as_values, BQ=64, gpu_warps=4)
    assert "take_turn" not in plan
    assert plan.has_remark("no ping-pong", at="score = dot(")


def test_a_head_of_96_is_multiplied_with_no_padding(attention):
    plan = attention(D=96)
    assert "wgmma m64n96k16 t" in plan and "tma_store o" in plan
    assert plan.remarks == []


def test_a_tile_192_wide_is_loaded_multiplied_and_stored_with_no_padding(matmul):
    plan = matmul(BN=192, gpu_cluster=2)
    assert plan.in_order("3 stages of 24576 bytes", "by TMA multicast", "wgmma m64n192k16", "tma_store c")
    assert plan.remarks == []


def test_padded_rows_are_multiplied(matmul):
    assert matmul(BM=96).has_remark("96x128x64 dot (MxNxK) takes as long as 128x128x64", at=DOT)


def test_a_computed_operand_is_loaded_raw(matmul):
    plan = matmul((B, f"float({B} * 2)"))
    assert plan.text.count("filled by TMA\n") == 2
    assert plan.in_order("= read buffer", "= mul", "= pack", "wgmma m64n128k16 t")


def test_a_whole_tile_is_added_by_tma(matmul):
    plan = matmul(INOUT, (STORE, "atomic_add(c[m +: BM, n +: BN], acc)"))
    assert "tma_add c" in plan and plan.remarks == []


def test_several_blocks_share_a_multiprocessor_if_they_fit(matmul):
    plan = matmul(BM=64, gpu_warps=4, gpu_blocks=2)
    assert plan.in_order("2 on a multiprocessor", "40 registers", "216 registers")
    assert "on a multiprocessor" not in matmul(BN=256, gpu_blocks=2)


def test_a_sum_of_attention_is_fused_and_still_runs_ahead(attention):
    value = "v[b, h, t +: BK, 0 +: D]"
    plan = attention((f"{value}, acc * shrink[:, None])", f"{value}) + acc * shrink[:, None]"))
    assert "has_next" in plan and plan.remarks == []


def test_weights_that_are_stored_keep_their_subnormals(attention):
    plan = attention(("    top = new_top", "    top = new_top\n    o[b, h, s +: BQ, 0 +: BK] = p"))
    assert "flushing" not in plan


def test_attentions_backward_pass_groups_its_four_wgmmas_and_stages_its_vectors(plan_of):
    pins = {"D": 128, "BQ": 64, "BK": 128, "gpu_warps": 8, "gpu_stages": 3, "gpu_blocks": 1}
    plan = plan_of("attention_backward", "sm_90a", "--float=bf16", "--kernel=keys_and_values", **pins)
    assert plan.in_order("f32[64], load lse", "filled by TMA", "f32[64], load delta", "filled by TMA")
    scores, gradients = "wgmma m64n64k16", "wgmma m64n128k16"
    assert plan.in_order(scores, scores, "pass_turn", "exp2", "take_turn", gradients, gradients)
    assert "= load" not in plan


def test_a_transpose_is_converted_through_shared_memory(plan_of):
    plan = plan_of("transpose", "sm_80", BR=64, BN=64, gpu_warps=4)
    assert plan.in_order(
        "scratch for conversions: 16384 bytes",
        "load x by 16 bytes",
        "write_scratch",
        "barrier",
        "read_scratch",
    )
    assert plan.has_remark("converted through shared memory", at="transpose(")


def test_a_reduction_crosses_lanes_by_shuffles_and_warps_by_the_scratch(plan_of):
    plan = plan_of("softmax", "sm_80", N=4096, gpu_warps=4)
    assert plan.in_order("reduce maximum", "5 shuffles", "write_scratch", "barrier", "read_scratch", "exp")
    assert plan.remarks == []


def test_unaligned_rows_cost_vectors(plan_of):
    plan = plan_of("softmax", "sm_80", N=4095, gpu_warps=4)
    assert "load x by 4 bytes" in plan
    assert plan.has_remark(
        "4 bytes at a time rather than 16: the tensor's rows are not multiples of 16", at="row = "
    )


def test_a_slice_passes_through_shared_memory(plan_of):
    plan = plan_of("softmax", "sm_80", edits=[("max(row, 0)", "max(row[0 +: 64], 0)")], N=4096, gpu_warps=4)
    assert plan.in_order("write_scratch", "= take")
    assert plan.has_remark("or an uneven slice", at="e = exp(")
