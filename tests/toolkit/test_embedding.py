"""What a host that calls the library can rely on."""

import contextlib
import functools
import importlib
import logging
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import graphferry
from graphferry import Cancelled, Toolkit, errors, hookimpl
from graphferry.graph import ElementType, Expr, Fact, Graph, Tensor
from graphferry.plugin import Backend
from support import assert_same, noise, parse, run_ir

X, W = noise(2, 300), noise(200, 300)
CUSTOM = parse('<ir_version: 10, opset_import: ["": 21, "acme": 1]> g (float[2] x) => (y) { y = acme.Op(x) }')
PLUGIN = """
import graphferry
rules = graphferry.OpRules()
rules.decomposes("acme.Op")(lambda op, x: op.{}(x))
graphferry_ops = graphferry.hookimpl(lambda: [rules])
"""


def dense(weight=W):
    return parse("g (float[n,300] x) => (y) { t = Transpose(w)  a = MatMul(x, t)  y = Relu(a) }", w=weight)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "m.onnx")
    onnx.save(CUSTOM, "custom.onnx")


def written(name):
    return Path(name).read_bytes(), Path(name).with_suffix(".bin").read_bytes()


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_every_kind_of_source_gives_the_same_files():
    data = Path("m.onnx").read_bytes()
    graphferry.convert("m.onnx", "path/m.xml")
    for source in (Path("m.onnx"), data, bytearray(data), memoryview(data), dense()):
        graphferry.convert(source, "other/m.xml")
        assert written("other/m.xml") == written("path/m.xml")
    with pytest.raises(errors.UsageError, match="no frontend reads"):
        graphferry.convert(42, "m.xml")


def test_a_source_in_memory_can_name_the_folder_of_its_side_files():
    Path("store").mkdir()
    onnx.save(dense(), "store/m.onnx", save_as_external_data=True, location="m.data")
    data = Path("store/m.onnx").read_bytes()
    for source in (data, onnx.load_from_string(data)):
        with pytest.raises(errors.InvalidModelError, match="external_data_dir"):
            graphferry.convert(source, "m.xml")
        with pytest.raises(errors.UsageError, match="absent is not a folder"):
            graphferry.convert(source, "m.xml", options={"external_data_dir": "absent"})
        graphferry.convert(source, "m.xml", options={"external_data_dir": Path("store")})
        assert_same(run_ir("m.xml", {"x": X}), [np.maximum(X @ W.T, 0)], atol=1e-4)


def test_a_model_is_built_edited_and_saved():
    toolkit, graph = Toolkit(), Graph()
    op = toolkit.builder(graph)
    product = op.MatMul(
        graph.add_input("x", Fact(ElementType.FLOAT, (Expr.symbol("n"), 300))), Tensor.of(W.T)
    )
    graph.set_outputs([op.Relu(op.Relu(product)), product], ["y", "raw"])
    toolkit.save(graphferry.Model(graph), "built.xml")
    op = toolkit.builder(graph.value("y").node)
    op.commit([op.Neg(op.node.inputs[0])])
    toolkit.save(graphferry.Model(graph), "edited.xml")
    for name, sign in (("built.xml", 1), ("edited.xml", -1)):
        assert_same(run_ir(name, {"x": X}), [sign * np.maximum(X @ W.T, 0), X @ W.T], atol=1e-4)


def test_a_model_is_a_source_too_and_is_not_changed():
    model = graphferry.load("m.onnx")
    graphferry.convert(model, "m.xml", dims={"n": 2})
    assert b'shape="2,300"' in Path("m.xml").read_bytes()
    assert graphferry.inspect(model).inputs[0].shape == ("n", 300)
    with pytest.raises(errors.UsageError, match="takes a Model, not a Graph"):
        graphferry.save(model.graph, "m.xml")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda g, op, x: g.set_outputs([x], "out"), "1 outputs, but the names"),
        (lambda g, op, x: g.set_outputs([x, op.Neg(x)], ["y", "y"]), "two different outputs are named 'y'"),
        (lambda g, op, x: g.add_input("x", x.fact), "two different inputs are named 'x'"),
        (lambda g, op, x: g.add_input("z", Fact(np.float32, (2,))), "the fact of the input 'z'"),
        (lambda g, op, x: g.add_input("z", Fact(x.type, ("n", 2))), "the fact of the input 'z'"),
        (lambda g, op, x: g.add_input("z", Fact(x.type, (-1, 2))), "the fact of the input 'z'"),
        (lambda g, op, x: g.set_outputs([Graph().add_input("z")]), "returns a value that is not made in it"),
        (lambda g, op, x: op.Neg(Graph().add_input("z")), "not made before it"),
        (lambda g, op, x: g.set_outputs([op.Rleu(x)], ["y"]), "Rleu at 'Rleu_0'"),
    ],
)
def test_a_slip_in_a_built_model_is_named(slip, message):
    graph = Graph()
    x = graph.add_input("x", Fact(ElementType.FLOAT, (2,)))
    graph.set_outputs([x], ["y"])
    slip(graph, Toolkit().builder(graph), x)
    with pytest.raises(graphferry.GraphferryError, match=message):
        graphferry.save(graphferry.Model(graph), "m.xml")


def test_progress_goes_forward_to_the_end_in_the_calling_thread():
    seen, threads = [], set()
    graphferry.convert(
        "m.onnx",
        "m.xml",
        compress_to_fp16=True,
        progress=lambda at: (seen.append(at), threads.add(threading.current_thread())),
    )
    assert list(dict.fromkeys(at.stage for at in seen)) == ["reading", "lowering", "compressing", "writing"]
    writing = [at.done for at in seen if at.stage == "writing"]
    assert writing == sorted(writing)
    assert seen[-1].done == seen[-1].total >= W.nbytes // 2
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("stop", [Cancelled(), ValueError("mine"), TimeoutError(), KeyboardInterrupt()])
def test_a_callback_can_stop_at_any_call_with_any_exception(stop):
    calls = []
    graphferry.convert("m.onnx", "m.xml", compress_to_fp16=True, progress=calls.append)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for count in range(len(calls)):
        left = iter(range(count))

        def progress(at, left=left):
            if next(left, None) is None:
                raise stop

        with pytest.raises(type(stop)) as caught:
            graphferry.convert(dense(-W), "m.xml", compress_to_fp16=True, progress=progress)
        assert caught.value is stop
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert [file for file in psutil.Process().open_files() if Path(file.path).parent == Path.cwd()] == []


class Stubborn:
    @hookimpl
    def graphferry_backends(self):
        return [Backend("raw", [".raw"], self.write, lowers=False)]

    def write(self, model, export):
        with contextlib.suppress(Exception):
            export.open(export.path).write_constant(export.resolve_constant(model.graph.value("t")))


def test_a_backend_cannot_swallow_a_cancellation():
    stops = [Cancelled()]

    def progress(at):
        if at.done and stops:
            raise stops.pop()

    with pytest.raises(Cancelled):
        Toolkit([Stubborn()]).convert("m.onnx", "m.raw", progress=progress)
    assert not Path("m.raw").exists()


def test_the_library_logs(caplog):
    with caplog.at_level(logging.DEBUG, "graphferry"):
        graphferry.convert("m.onnx", "m.xml")
    assert {"reading for ir", "wrote m.xml, m.bin"} <= set(caplog.messages)


def test_the_library_prints_nothing_and_leaves_the_process_as_it_was():
    Path("faulty-1.dist-info").mkdir()
    Path("faulty-1.dist-info/entry_points.txt").write_text("[graphferry]\nfaulty = no_such_module\n")
    python("""if True:
        import gc, logging, os, signal, sys, threading, warnings
        import numpy as np

        def state():
            loggers = logging.getLogger(), logging.getLogger("graphferry")
            return (
                dict(os.environ), list(sys.path), list(sys.meta_path), sys.getrecursionlimit(),
                [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
                [(logger.level, list(logger.handlers)) for logger in loggers], list(warnings.filters),
                gc.get_threshold(), gc.isenabled(), np.geterr(), threading.active_count(),
            )

        before = state()
        import graphferry
        for name in ("m.xml", "m.air"):
            assert graphferry.convert("m.onnx", name, compress_to_fp16=True).failed_plugins == ("faulty",)
        assert state() == before
    """)


def test_threads_can_make_the_first_call_together():
    python("""if True:
        import sys
        from concurrent.futures import ThreadPoolExecutor
        import graphferry

        def work(k):
            getattr(graphferry, graphferry.__all__[k])
            graphferry.convert("m.onnx", f"m{k}" + (".xml", ".air")[k % 2])

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(len(graphferry.__all__))))
    """)


def test_conversions_in_threads_do_not_disturb_each_other():
    for op in ("Neg", "Abs"):
        Path(f"{op}.py").write_text(PLUGIN.format(op))

    def jobs():
        shared = Toolkit(["Neg.py"])
        return [
            *(functools.partial(shared.convert, dense(W * k), compress_to_fp16=k > 3) for k in range(2, 6)),
            *[functools.partial(shared.save, graphferry.load("m.onnx"))] * 2,
            functools.partial(shared.convert, CUSTOM),
            functools.partial(Toolkit(["Abs.py"]).convert, CUSTOM),
        ]

    alone = [written(job(f"alone/{k}/m.xml").files[0]) for k, job in enumerate(jobs())]
    barrier = threading.Barrier(len(alone), timeout=60)

    def together(k, job):
        def progress(at):
            if at.stage == "lowering":
                barrier.wait()

        return written(job(f"together/{k}/m.xml", progress=progress).files[0])

    with ThreadPoolExecutor(len(alone)) as pool:
        assert list(pool.map(together, range(len(alone)), jobs())) == alone
    assert len(set(alone)) == len(alone) - 1


def test_results_and_errors_pickle():
    report = graphferry.convert("m.onnx", "m.xml")
    for result in (
        report,
        graphferry.inspect("m.onnx"),
        graphferry.verify("m.onnx", "m.xml"),
        Toolkit().plugins(),
    ):
        assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(errors.UnsupportedModelError) as caught:
        graphferry.convert("custom.onnx", "m.xml")
    plain = [
        getattr(errors, name) for name in errors.__all__ if name not in ("Refusal", "UnsupportedModelError")
    ]
    for error in (caught.value, *(kind("why") for kind in plain)):
        error.add_note("a note")
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


def test_a_toolkit_pickles_as_its_choice_of_plugins(monkeypatch):
    Path("ops.py").write_text(PLUGIN.format("Neg"))
    Path("ops_module.py").write_text(PLUGIN.format("Abs"))
    monkeypatch.syspath_prepend(Path.cwd())
    toolkit = Toolkit(["ops.py", importlib.import_module("ops_module")], disable=["ge"])
    data = pickle.dumps(toolkit)
    monkeypatch.chdir("..")
    assert pickle.loads(data).plugins() == toolkit.plugins()


def test_a_process_pool_converts_with_a_plugin_file():
    Path("ops.py").write_text(PLUGIN.format("Neg"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        report = pool.submit(Toolkit(["ops.py"]).convert, "custom.onnx", "m.xml").result()
        error = pool.submit(graphferry.convert, "custom.onnx", "m.xml").exception()
    assert_same(run_ir(report.files[0], {"x": X[0, :2]}), [-X[0, :2]])
    assert [refusal.op for refusal in error.refusals] == ["acme.Op"]


def test_the_dask_example_converts_a_zoo():
    example = Path(__file__).parents[2] / "examples/convert_zoo.py"
    done = subprocess.run([sys.executable, example, ".", "out"], capture_output=True, text=True, timeout=300)
    assert "custom.onnx: UnsupportedModelError" in done.stdout, done.stderr
    assert "m.onnx: 2 ops" in done.stdout
    assert done.returncode == 1
    assert_same(run_ir("out/m.xml", {"x": X}), [np.maximum(X @ W.T, 0)], atol=1e-4)
