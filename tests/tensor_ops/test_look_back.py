"""A GPU starts programs in order, so the conformance suite seldom makes one compute a missing total."""

from pathlib import Path

import numpy as np

import kiln

TILE, TILES = 16, 61


def test_a_scan_rounds_alike_whichever_program_runs_first():
    kernel = kiln.load(Path(__file__).with_name("look_back.kiln")).scan_in_order
    random = np.random.default_rng(0)
    x = random.random((1, TILES * TILE - 5), "f4")

    def scan(order):
        y = np.empty_like(x)
        kernel(x, y, np.zeros((1, 2 * TILES), "u8"), order.copy())
        return y

    rising = np.arange(TILES)
    first = scan(rising)
    np.testing.assert_allclose(first, x.cumsum(1, "f8"), rtol=1e-6)
    for order in rising[::-1], *(random.permutation(TILES) for _ in range(20)):
        assert (scan(order) == first).all()
