"""Write one of the growth benchmark's models: python families.py FAMILY SIZE FILE"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

WIDTH = 4096


def model(text: str, *weights: TensorProto) -> onnx.ModelProto:
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    parsed.graph.initializer.extend(weights)
    return parsed


def listed(form: str, count: int, separator: str = ", ") -> str:
    return separator.join(form.format(k, k + 1) for k in range(count))


def int4(rows: int, codes: str = "Identity") -> onnx.ModelProto:
    data = np.random.default_rng(1).bytes(rows * WIDTH // 2)
    nodes = f"c = {codes}(q)  w = DequantizeLinear(c, step)  y = MatMul(x, w)"
    weight = TensorProto(name="q", data_type=TensorProto.INT4, dims=[rows, WIDTH], raw_data=data)
    return model(f"g (float[n,k] x) => (y) <float step = {{0.5}}> {{ {nodes} }}", weight)


def transposed_int4(rows: int) -> onnx.ModelProto:
    return int4(rows, "Transpose")


def listed_integers(count: int) -> onnx.ModelProto:
    table = TensorProto(name="table", data_type=TensorProto.INT64, dims=[count], int64_data=range(count))
    return model("g (int64[n] x) => (y) { y = Gather(table, x) }", table)


def reduced_weight(rows: int) -> onnx.ModelProto:
    weight = numpy_helper.from_array(np.random.default_rng(1).random((rows, WIDTH), np.float32), "w")
    return model(
        "g (float[n] x) => (y) <int64[1] last = {1}> { m = ReduceMax(w, last)  y = Add(x, m) }", weight
    )


def loop_states(count: int) -> onnx.ModelProto:
    steps = listed("b{0} = Neg(a{0})", count, " ")
    body = f"step (i, c, {listed('a{}', count)}) => (c, {listed('b{}', count)}) {{ {steps} }}"
    loop = f'{listed("y{}", count)} = Loop(m, "", {listed("x{}", count)}) <body = {body}>'
    return model(f"g (int64 m, {listed('float[n] x{}', count)}) => ({listed('y{}', count)}) {{ {loop} }}")


def insertions(count: int) -> onnx.ModelProto:
    run = listed("s{1} = SequenceInsert(s{0}, x)", count, " ")
    return model(
        f"g (float[n] x) => (y) {{ s0 = SequenceEmpty() {run} y = ConcatFromSequence<axis=0>(s{count}) }}"
    )


def many_outputs(count: int) -> onnx.ModelProto:
    outputs = listed("y{}", count)
    return model(f"g (float[{count},n] x) => ({outputs}) {{ {outputs} = Split<num_outputs={count}>(x) }}")


def edited_list(count: int) -> onnx.ModelProto:
    run = listed(
        "e{0} = SequenceAt(s{0}, last)  t{0} = Cos(e{0})  s{1} = SequenceInsert(s{0}, t{0})", count, " "
    )
    nodes = f"s0 = SequenceConstruct(x) {run} y = ConcatFromSequence<axis=0>(s{count})"
    return model(f"g (float[n] x) => (y) <int64 last = {{-1}}> {{ {nodes} }}")


def shifting_states(count: int) -> onnx.ModelProto:
    steps = "b0 = Concat<axis=0>(a0, x) " + listed("b{1} = Neg(a{0})", count - 1, " ")
    body = f"step (i, c, {listed('a{}', count)}) => (c, {listed('b{}', count)}) {{ {steps} }}"
    loop = f'{listed("y{}", count)} = Loop(m, "", {listed("x", count)}) <body = {body}>'
    return model(f"g (int64 m, float[1,8] x) => ({listed('y{}', count)}) {{ {loop} }}")


def noise(name: str, *shape: int) -> TensorProto:
    return numpy_helper.from_array(np.random.default_rng(list(name.encode())).random(shape, np.float32), name)


def split_product(count: int) -> onnx.ModelProto:
    nodes = f"p = MatMul(a, b)  {listed('r{}', count)} = Split<num_outputs={count}>(p) "
    nodes += listed("y{1} = Add(y{0}, r{0})", count, " ")
    return model(
        f"g (float[2048] y0) => (y{count}) {{ {nodes} }}", noise("a", count, 512), noise("b", 512, 2048)
    )


def many_tables(count: int) -> onnx.ModelProto:
    nodes = listed("g{0} = Gather(t{0}, i)  a{0} = Add(x{0}, g{0})  x{1} = MatMul(a{0}, w{0})", count, " ")
    weights = [noise(f"{kind}{k}", 256, 256) for k in range(count) for kind in "tw"]
    return model(f"g (int64[n] i, float[n,256] x0) => (x{count}) {{ {nodes} }}", *weights)


def many_thresholds(count: int) -> onnx.ModelProto:
    nodes = listed("g{0} = Gather<axis=1>(x, place)  y{0} = Less(g{0}, limit)", count, " ")
    constants = "<int64 place = {0}, float limit = {0.5}>"
    return model(f"g (float[n,8] x) => ({listed('y{}', count)}) {constants} {{ {nodes} }}")


if __name__ == "__main__":
    family, size, path = sys.argv[1:]
    onnx.save(globals()[family](int(size)), path)
