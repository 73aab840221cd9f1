"""What real files do that the format allows, or that runtimes put up with."""

import numpy as np
import pytest
from onnx import helper

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, source_names
from graphferry_onnx import ExternalLocation, GraphIterator, OperationDecoder, TensorDecoder, TensorMetaInfo
from support import TOOLKIT, check, describe, noise, parse, run_onnx

X = {"x": noise(3, 4)}


def dense():
    return parse(
        "g (float[n,4] x) => (float[n,2] y) { a = MatMul(x, w) b = Relu(a) y = Sub(b, a) }", w=noise(4, 2)
    )


def check_as_dense(model):
    check(model, X, expected=run_onnx(dense(), X))


def test_the_default_domain_may_be_spelled_ai_onnx():
    model = dense()
    for entry in *model.graph.node, *model.opset_import:
        entry.domain = "ai.onnx"
    check_as_dense(model)


def test_the_default_domain_need_not_be_the_first_import():
    model = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }", opset=11)
    for domain, version in ("ai.onnx.ml", 2), ("com.microsoft", 1), ("com.example", 40):
        model.opset_import.insert(0, helper.make_opsetid(domain, version))
    check(model, {"x": noise(2, 3, 4)})


@pytest.mark.parametrize("dim", [-1, None, "?", "", "None"])
def test_spellings_of_a_free_dim(dim):
    model = dense()
    model.graph.input[0].CopyFrom(describe("x", X["x"], [dim, 4]))
    check_as_dense(model)


def test_initializers_listed_as_inputs_are_constants():
    model = dense()
    model.ir_version = 3
    model.graph.input.insert(0, describe("w", noise(4, 2)))
    assert [value.name for value in TOOLKIT.load(model).graph.inputs] == ["x"]
    check_as_dense(model)


def test_unsorted_nodes():
    model = dense()
    model.graph.node.reverse()
    check_as_dense(model)


def test_a_branch_may_capture_what_a_later_node_makes():
    model = parse("""g (float[3,4] x, bool c) => (float[3,4] y) {
        y = If <then_branch = t () => (float[3,4] a) { a = Relu(late) },
                else_branch = e () => (float[3,4] b) { b = Abs(x) }> (c)
        late = Neg(x) }""")
    assert [node.op for node in TOOLKIT.load(model).graph] == ["Neg", "If"]


def test_stale_inner_and_output_shapes_are_ignored():
    model = dense()
    model.graph.value_info.extend(describe(name, noise(1, 2)) for name in "ab")
    model.graph.output[0].CopyFrom(describe("y", noise(1, 2)))
    check_as_dense(model)


def test_unnamed_nodes_are_named_by_op_and_position():
    nodes = [node for node in TOOLKIT.load(dense()).graph if not node.is_constant]
    assert [list(source_names(node)) for node in nodes] == [["MatMul_0"], ["Relu_1"], ["Sub_2"]]


def test_metadata_is_kept():
    model = dense()
    helper.set_model_props(model, {"labels": "cat,dog"})
    assert TOOLKIT.load(model).metadata == {"labels": "cat,dog"}


class Labels(GraphIterator):
    """A program's own graph: it looks a label up."""

    def __init__(self, **storage):
        self.storage = storage

    def __iter__(self):
        yield OperationDecoder("Gather", ["labels", "index"], ["label"], {"axis": 0})
        yield TensorDecoder(TensorMetaInfo("label"), output_index=0)
        yield TensorDecoder(TensorMetaInfo("labels", ElementType.STRING, [3], **self.storage))
        yield TensorDecoder(TensorMetaInfo("index", ElementType.INT64, ["n"]), input_index=0)

    def opset_imports(self):
        return {"ai.onnx": 13}


def test_a_graph_iterator_with_string_any_data():
    expected = [np.array(["猫", "", "dog"], object)]
    check(Labels(any_data=["", b"dog", "猫"]), {"index": np.array([2, 0, 1])}, expected=expected)


def test_any_data_must_fit_its_shape():
    with pytest.raises(InvalidModelError, match="'labels': it has 2 elements"):
        TOOLKIT.load(Labels(any_data=["a", "b"]))


def test_external_data_needs_a_folder():
    with pytest.raises(InvalidModelError, match="must be given as a path"):
        TOOLKIT.load(Labels(external=ExternalLocation("labels.bin")))
