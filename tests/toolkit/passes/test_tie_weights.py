import numpy as np
import onnx
import pytest

from support import TOOLKIT, assert_same, layer_types, noise, parse, run_ir, run_onnx

TABLE = noise(5000, 300)
NEARLY = TABLE.T.copy()
NEARLY[-1, -1] += 1


@pytest.mark.parametrize(
    ("head", "weights", "copies"),
    [
        pytest.param("head = Transpose(table)", {}, 1, id="behind a Transpose"),
        pytest.param("", {"head": TABLE.T.copy()}, 1, id="stored twice"),
        pytest.param("", {"head": NEARLY}, 2, id="the last element differs"),
    ],
)
def test_a_tied_embedding_is_stored_once(tmp_path, head, weights, copies):
    text = f"g (int64[1,n] ids) => (y) {{ {head}  x = Gather(table, ids)  y = MatMul(x, head) }}"
    model, feed = parse(text, table=TABLE, **weights), {"ids": np.array([[0, 4999, 7]])}
    onnx.save(model, tmp_path / "m.onnx")
    TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / "m.xml")
    assert (tmp_path / "m.bin").stat().st_size // TABLE.nbytes == copies
    assert "Transpose" not in layer_types(tmp_path / "m.xml")
    assert_same(run_ir(tmp_path / "m.xml", feed), run_onnx(model, feed), atol=1e-3)
