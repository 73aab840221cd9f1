import numpy as np
import pytest
from onnx import numpy_helper

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, FileRange, SourceFile, Tensor


def on_disk(path, array):
    data = numpy_helper.from_array(array).raw_data
    path.write_bytes(b"head" + data)
    return Tensor(ElementType.of(array.dtype), array.shape, FileRange(SourceFile(path), 4, len(data)))


@pytest.mark.parametrize("type", ["FLOAT", "BFLOAT16", "INT4", "UINT2"])
@pytest.mark.parametrize("shape", [(), (7,), (5, 3, 7), (6, 9001), (3, 4, 5000)])
def test_any_box_of_a_file_range_reads_as_numpy_slices(tmp_path, type, shape):
    random = np.random.default_rng(0)
    array = random.integers(0, 4, shape).astype(ElementType[type].dtype)
    tensor = on_disk(tmp_path / "data", array)
    np.testing.assert_array_equal(tensor.numpy().astype(int), array.astype(int))
    for _ in range(20):
        box = tuple(range(*sorted(random.integers(0, dim + 1, 2).tolist())) for dim in shape)
        expected = array[tuple(slice(r.start, r.stop) for r in box)]
        np.testing.assert_array_equal(tensor.read(box).astype(int), expected.astype(int))


def test_pieces_are_bounded_even_within_one_long_row(tmp_path):
    array = np.arange(6_000_000, dtype=np.uint8).reshape(2, -1)
    pieces = list(on_disk(tmp_path / "data", array).pieces())
    assert max(piece.size for piece in pieces) <= 2**20
    np.testing.assert_array_equal(np.concatenate([piece.ravel() for piece in pieces]), array.ravel())


def test_reading_a_file_that_changed_is_an_error(tmp_path):
    tensor = on_disk(tmp_path / "data", np.zeros(8, np.float32))
    (tmp_path / "data").write_bytes(b"short")
    with pytest.raises(InvalidModelError, match="changed"):
        tensor.numpy()


@pytest.mark.parametrize("shape", [(3,), (-2, -1), (2**40, 2**40)])
def test_bytes_must_fit_the_shape(shape):
    with pytest.raises(InvalidModelError, match=r"bytes|negative"):
        Tensor.from_bytes(ElementType.FLOAT, shape, bytes(8))
