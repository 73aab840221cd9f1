"""What ATC is known to do with a graph, written apart from the backend and its reader."""

import onnx
from onnx.reference import ReferenceEvaluator

from graphferry.graph import ElementType
from graphferry_ge.opdesc import GeModel, OpDescBuilder, TensorDesc, save
from support import TOOLKIT

_KEEPS_ROWS = {"Cast", "Identity", "Reshape", "Squeeze", "SqueezeV3", "Unsqueeze", "UnsqueezeV3"}
_COMPUTES_NOTHING = _KEEPS_ROWS | {"Const"}


def miscompiled(main):
    """A line for each op that ATC would turn into other numbers, or fail on."""
    ops = [op for graph in main.graphs() for op in graph]
    return [f"{op}: {fault}" for op in ops for fault in _faults(op, is_main=op.graph is main)]


def _feeders(op):
    return [port.source and port.source.op for port in op.inputs]


def _faults(op, *, is_main):
    attributes, feeders = op.attributes, _feeders(op)
    match op.type:
        case "Resize":
            yield "its half_pixel is lost, and with free dims it has no kernel"
        case "StridedSliceV2" if any(x and x.type == "Const" and x.output().readers > 1 for x in feeders[1:]):
            yield "it overwrites a shared constant"
        case "Cast" if op.output().desc.type.is_integer:
            rounded = [x for x in _from_integers_alone(op) if x.attributes.get("_keep_dtype") != 1]
            yield from (f"{x} would round its integers to float16" for x in rounded)
        case "CommonGRU" if attributes["linear_before_reset"] != 1 or attributes["direction"] == "reverse":
            yield "it is computed as another GRU"
        case "CommonLSTM" if {x.type for x in feeders[1:3]} != {"Const"}:
            yield "its weights are not constant"
        case "NonMaxSuppressionV6":
            if feeders[2].type != "Const" or feeders[2].attributes["value"].numpy() > 700:
                yield "its limit is not a constant up to 700"
        case "NetOutput":
            for feeder in feeders:
                while feeder.type in _KEEPS_ROWS:
                    feeder = _feeders(feeder)[0]
                if feeder.type == "NonMaxSuppressionV6":
                    yield "it gives the rows of -1"
            if is_main and not all(
                dict(x.desc.attributes).get("_origin_output_tensor_name") for x in op.inputs
            ):
                yield "the names of the outputs are lost"


def _from_integers_alone(cast):
    """The float arithmetic before a cast, unless some of it works on floats from outside."""
    floats = [cast]
    for op in floats:
        floats += {x for x in _feeders(op) if x and x.outputs[0].desc.type.is_float} - set(floats)
    if any(op.type == "Data" or op.type.startswith("Random") or op.subgraphs for op in floats):
        return []
    return [op for op in floats if op.type not in _COMPUTES_NOTHING]


def run_in_float16(graph, folder, feed, always=()):
    """Run a graph with ATC's default precision: each float32 result is rounded to float16.

    An op with `_keep_dtype` is spared, unless its type is in `always`. The graph is edited.
    """
    readers = [port for op in graph for port in op.inputs if port.source]
    for op in graph:
        if op.type in ("Const", "Data") or (op.attributes.get("_keep_dtype") and op.type not in always):
            continue
        for output in (port for port in op.outputs if port.desc.type is ElementType.FLOAT):
            rounded = output
            for type, code in (ElementType.FLOAT16, 1), (ElementType.FLOAT, 0):
                cast = OpDescBuilder(graph.unused_name("rounding"), "Cast").attributes(dst_type=code)
                cast = cast.input("x", rounded).output("y", TensorDesc(type, output.desc.shape))
                rounded = graph.add(cast.build()).output()
            for port in (port for port in readers if port.source is output):
                port.connect(rounded, port.desc)
    save(GeModel(graph), folder / "rounded.air")
    TOOLKIT.convert(folder / "rounded.air", folder / "rounded.onnx")
    return ReferenceEvaluator(onnx.load(folder / "rounded.onnx")).run(None, feed)
