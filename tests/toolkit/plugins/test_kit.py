"""The bundled plugins pass the testing kit, and each of its checks catches the fault that it is for."""

import functools
import inspect
import itertools
from types import MappingProxyType

import numpy as np
import onnx
import pytest

import graphferry
from graphferry import Model, OpRules, hookimpl
from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Fact, FileRange, Graph, SourceFile, Tensor
from graphferry.opset import Builder, Lowerings
from graphferry.plugin import Backend, Frontend
from graphferry.testing import BackendContract, FrontendContract, check_op
from support import noise, parse

X = noise(3, 4)


def onnx_sample():
    return parse("g (float[n,200] x) => (y) { a = MatMul(x, w)  y = Relu(a) }", w=noise(200, 100))


class TestIr(BackendContract):
    backend = "ir"


class TestGe(BackendContract):
    backend = "ge"


class TestOnnx(FrontendContract):
    frontend = "onnx"

    def sample(self, folder):
        onnx.save(onnx_sample(), folder / "m.onnx")
        return folder / "m.onnx"


class TestOnnxWithSideFile(TestOnnx):
    def sample(self, folder):
        onnx.save(onnx_sample(), folder / "m.onnx", save_as_external_data=True, location="m.data")
        return folder / "m.onnx"


class TestGeFrontend(FrontendContract):
    frontend = "ge"
    written_with = MappingProxyType({})

    def sample(self, folder):
        return graphferry.convert(onnx_sample(), folder / "m.air", options=self.written_with).files[0]


class TestGeFrontendWithSideFiles(TestGeFrontend):
    written_with = MappingProxyType({"external_weights": True})


class TestGeWithSideFiles(TestGe):
    options = MappingProxyType({"external_weights": True, "text_dump": True})


def test_bundled_ops():
    w = noise(4, 5)
    check_op("Relu", [X], [np.maximum(X, 0)])
    check_op("Clip", [X, None, np.float32(0.5)], [np.minimum(X, np.float32(0.5))], constant=[2])
    check_op("Gemm", [X, w], [2 * X @ w], attributes={"alpha": 2.0}, constant=[1])
    check_op("Split", [X], np.split(X, 2, 1), attributes={"axis": 1, "num_outputs": 2})


class Offers:
    def __init__(self, *offers):
        self._of = lambda kind: [offer for offer in offers if isinstance(offer, kind)]

    @hookimpl
    def graphferry_backends(self):
        return self._of(Backend)

    @hookimpl
    def graphferry_frontends(self):
        return self._of(Frontend)

    @hookimpl
    def graphferry_ops(self):
        return self._of(OpRules)

    @hookimpl
    def graphferry_lowerings(self, backend):
        return self._of(Lowerings) if backend == "ir" else None


def run(contract, check, request):
    method = getattr(contract, f"test_{check}")
    method(*map(request.getfixturevalue, inspect.signature(method).parameters))


def checks(contract):
    return {name.removeprefix("test_") for name in vars(contract) if name.startswith("test_")}


def write(fault, counter, model, export):
    """A backend that is sound but for one fault."""
    file = export.open(export.path)
    if fault == "writes_only_through_the_export":
        export.path.with_suffix(".log").write_text("")
    if fault == "prints_nothing":
        print("writing")
    if fault == "one_model_gives_the_same_bytes_in_every_thread":
        file.write(bytes([next(counter)]))
    if fault == "can_be_cancelled_and_keeps_earlier_files":
        export.path.with_suffix(".log").write_bytes(bytes([next(counter)]))
    for node in model.graph:
        if not (node.op == "Constant" if fault.startswith("writes_a_postponed") else node.is_constant):
            continue
        data = export.resolve_constant(node.outputs[0])
        if fault == "takes_constants_from_the_shared_hook":
            file.write(node.outputs[0].array().tobytes())
        elif fault == "takes_pieces_of_any_size_and_kind":
            file.write(next(data.chunks()))
        elif fault == "never_holds_a_whole_weight":
            file.write(b"".join(data.chunks()))
        else:
            file.write_constant(data)


@pytest.mark.parametrize("check", sorted(checks(BackendContract)))
def test_each_backend_check_catches_its_fault(check, request):
    def contract(fault):
        backend = Backend("raw", [".raw"], functools.partial(write, fault, itertools.count()), lowers=False)
        return type("Contract", (BackendContract,), {"backend": "raw", "plugins": [Offers(backend)]})()

    run(contract("none"), check, request)
    with pytest.raises(AssertionError):
        run(contract(check), check, request)


def read(fault, kept, path, options):
    """A frontend that is sound but for one fault. Its file holds the name of a side file."""
    if fault == "gives_a_model_of_its_own_each_time" and kept:
        return kept[0]
    if fault == "prints_nothing":
        print("reading")
    if fault == "closes_its_files":
        path.open("rb").read()
    if fault != "refuses_damaged_files_without_crashing" and path.read_bytes() != b"\0side":
        raise InvalidModelError("it is damaged")
    side = path.with_name(path.read_text()[1:])
    weight = Tensor(ElementType.FLOAT, [20_000], FileRange(SourceFile(side), 0, 80_000))
    graph = Graph()
    operands = (
        graph.add_input("x", Fact(weight.type)),
        Tensor.of(weight.numpy()) if "disk" in fault else weight,
    )
    graph.set_outputs([Builder(graph, None).call("a.Add" if "known" in fault else "Add", *operands)], ["y"])
    kept.append(Model(graph, {}, [] if fault == "lists_the_side_files_that_it_reads" else [side]))
    return kept[-1]


@pytest.mark.parametrize("check", sorted(checks(FrontendContract)))
def test_each_frontend_check_catches_its_fault(check, request):
    def sample(self, folder):
        (folder / "side").write_bytes(bytes(80_000))
        (folder / "m.raw").write_bytes(b"\0side")
        return folder / "m.raw"

    def contract(fault):
        recognizes = (lambda head: True) if fault == "claims_its_own_files" else None
        frontend = Frontend("raw", [".raw"], functools.partial(read, fault, []), recognizes)
        members = {"frontend": "raw", "plugins": [Offers(frontend)], "sample": sample}
        return type("Contract", (FrontendContract,), members)()

    run(contract("none"), check, request)
    with pytest.raises(AssertionError):
        run(contract(check), check, request)


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [
        ("facts", lambda x: Fact(x.type, (3,)), r"facts of output 0 say float32\[3\]"),
        ("facts", lambda x: Fact(ElementType.INT64, x.shape), "facts of output 0 say int64"),
        ("evaluates", lambda x: x * 3, "output 0 of the evaluation"),
        ("decomposes", lambda op, x: op.Mul(x, 3), "output 0 of the decomposition"),
        ("lowers", lambda ir, x: ir.Multiply(x, 3.0), "output 0 of the ir file"),
    ],
)
def test_check_op_catches_a_rule_that_disagrees(kind, rule, message):
    rules, lowers = OpRules(), Lowerings()
    rules.decomposes("acme.Double")(lambda op, x: op.Add(x, x))
    check_op("acme.Double", [X], [X * 2], plugins=[Offers(rules)])
    (lowers if kind == "lowers" else getattr(rules, kind))("acme.Double")(rule)
    with pytest.raises(AssertionError, match=message):
        check_op("acme.Double", [X], [X * 2], plugins=[Offers(rules, lowers)])


def test_check_op_does_not_pass_an_op_that_nothing_computes():
    with pytest.raises(AssertionError, match="nothing can compute"):
        check_op("acme.Unknown", [X], [X], backends=[])
