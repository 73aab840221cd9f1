import itertools
import math

import numpy as np

from graphferry.graph import ElementType, Fact, Layout, Tensor


def block_numbers(layout):
    """For each element, the position of its scale."""
    places = [index // size for index, size in zip(np.indices(layout.shape), layout.block, strict=True)]
    return np.ravel_multi_index(places, layout.grid)


def layouts(size, rank):
    for shape in itertools.product(range(1, size + 1), repeat=rank):
        if math.prod(shape) == size:
            for block in itertools.product(*(range(1, dim + 1) for dim in shape)):
                yield Layout("int4", shape, block)


def test_a_reshape_keeps_each_element_with_its_scale_or_is_declined():
    every = [layout for rank in (1, 2, 3) for layout in layouts(12, rank)]
    numbers = {layout: block_numbers(layout).ravel().tolist() for layout in every}
    for old, shape in itertools.product(every, {layout.shape for layout in every}):
        if new := old.reshaped(shape):
            assert numbers[new] == numbers[old]
        elif not any(dim % size for dim, size in zip(old.shape, old.block, strict=True)):
            assert numbers[old] not in [numbers[layout] for layout in every if layout.shape == shape]


def test_a_transpose_takes_the_blocks_along():
    old = Layout("int4", (2, 5, 3), (1, 2, 3))
    assert old.transposed((1, 2, 0)) == Layout("int4", (5, 3, 2), (2, 3, 1))
    assert old.grid == (2, 3, 1)


def test_a_sub_byte_constant_always_has_a_layout():
    packed = Tensor.from_bytes(ElementType.INT4, (2, 3), bytes(3))
    assert Fact.of(packed).layout == Layout("int4", (2, 3), (1, 1))
    assert Fact.of(Tensor.of(np.zeros(3, np.int8))).layout is None
