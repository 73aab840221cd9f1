"""Converts or inspects mutations of small models, and reports what ends in neither a result nor a refusal.

    python tests/fuzz.py --count 100000

A finding is an exception that is no GraphferryError, a failure inside a plugin, a Python warning, a hang,
or a peak of memory. Each case follows from the seed and its number alone, so `--start N --count 1` repeats
one.
"""

import argparse
import copy
import random
import resource
import signal
import struct
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from lxml import etree

import graphferry
import graphferry_ir
from graphferry.errors import PluginError

MAX_SECONDS = 10
MAX_BYTES = 500 << 20
NUMBERS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 16, 64, 255, 2**20, 2**31, 2**40, 2**63 - 1, -1, -2, -5, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 3e38, float("inf"), float("nan")]
WORDS = ["", "9" * 30, *"? ... 2.. 9..1 1,1 true f16 u4 nf4 u1 string boolean".split()]
SHAPING = {
    "dims": ["n=2", "n=1..8,m=2*n+1", "n=?"],
    "inputs": ["x[1,3,?,4..9]", "[2,3,8,8],[1]", "pooled[1,4,4,4],gain"],
    "input_shape": ["x:1,3,8,8", "x:-1,3,4~9,8"],
    "outputs": ["y,pooled", "a"],
    "freeze": ["gain=2.5", "gain=[1.5]"],
}
_HEADER = '<ir_version: 10, opset_import: ["": {}, "local": 1, "com.microsoft": 1]>\n'
_MODELS = {
    """cnn (float[n,3,m,8] x, float[1] gain) => (float[n,4] y) <float[4] b = {1,2,3,4}> {
        [conv] a = Conv <pads = [1,1,1,1], strides = [1,1], group = 1> (x, kernel, b)
        c = BatchNormalization <epsilon = 0.01> (a, b, b, b, b)
        pooled = MaxPool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1> (c)
        d = GlobalAveragePool(pooled) e = Flatten(d) f = Gemm <transB = 1, alpha = 0.5> (e, square, b)
        y = Mul(f, gain) }""": 17,
    """text (int64[n,6] ids) => (float[n,6,4] y)
        <int64[1] zero = {0}, int64[3] rest = {6,2,2}, float[4] g = {1,2,3,4}> {
        e = Gather(table, ids) a = LayerNormalization <axis = -1> (e, g, g) s = Shape(a)
        n = Gather(s, zero) t = Concat <axis = 0> (n, rest) h = Reshape(a, t)
        q = Transpose <perm = [0,2,1,3]> (h) k = Transpose <perm = [0,2,3,1]> (h) w = MatMul(q, k)
        p = Softmax(w) o = MatMul(p, q) r = Reshape(o, s) y = com.microsoft.BiasGelu(r, g) }""": 20,
    """old (float[1,2,4,4] x) => (float[?] y, int64[?] i) <float[4] scales = {1,1,2,2}> {
        a = Upsample <mode = "nearest"> (x, scales) b = Pad <pads = [0,0,1,1,0,0,1,1], mode = "edge"> (a)
        c = Slice <starts = [1], ends = [7], axes = [2]> (b) d, e = Split <axis = 1, split = [1,1]> (c)
        f = Clip <min = 0.0> (d) g = Squeeze <axes = [1]> (f) h = ReduceMean <axes = [1]> (g)
        y, i = TopK <k = 2> (h) }""": 9,
    """flow (float[2,3] x, bool c) => (float[2,3] y, float[?,2,3] all) <int64 count = {3}> {
        a = local.Scale <by = 2.0> (x)
        b = If (c) <then_branch = t () => (u) { u = Relu(a) }, else_branch = e () => (v) { v = Neg(x) }>
        y, all = Loop (count, c, b) <body = l (i, go, s) => (go, next, row) {
            next = Add(s, a) row = Abs(s) }> }
        <domain: "local", opset_import: ["": 18]>
        Scale <by> (p) => (q) { k = Constant <value_float: float = @by> () q = Mul(p, k) }""": 18,
    """folds (float[3,4] x) => (float[3,4] y, string[2] words)
        <int64[2] size = {3,4}, int64[2] twice = {2,1}, int64 a = {0}, int64 b = {4}, int64 c = {1},
         float step = {0.1}, int8 zero = {0}, string[2] labels = {"a", "b"}> {
        ones = ConstantOfShape <value = float[1] {1}> (size) r = Range(a, b, c) f = Cast <to = 1> (r)
        e = Expand(f, size) t = Tile(table, twice) u = Transpose(t) m = ReduceMax <keepdims = 0> (u)
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Sum(d, ones, e, m)
        words = Identity(labels) }""": 21,
}
_WEIGHTS = {"kernel": (4, 3, 3, 3), "square": (4, 4), "table": (300, 4)}


class Hang(BaseException):
    pass


def seeds(toolkit, folder):
    """The suffix and bytes of each small model: as ONNX, as ONNX with a side file, as .air and as IR.

    The weights of IR come as a third item.
    """
    found = []
    for text, opset in _MODELS.items():
        model = onnx.parser.parse_model(_HEADER.format(opset) + text)
        for name in (name for name in _WEIGHTS if name in text):
            values = np.random.default_rng(0).standard_normal(_WEIGHTS[name], np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        found.append((".onnx", model.SerializeToString()))
        found.append((".xml", *(f.read_bytes() for f in toolkit.convert(model, folder / "seed.xml").files)))
        if "string" not in text:
            found.append((".air", toolkit.convert(model, folder / "seed.air").files[0].read_bytes()))
    onnx.save(model, folder / "seed.onnx", save_as_external_data=True, location="seed.data")
    return [*found, (".onnx", (folder / "seed.onnx").read_bytes())]


def _varint(number):
    number, data = number % 2**64, bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])


def _take_varint(data, at):
    end = next(k for k in range(at, at + 10) if data[k] < 128) + 1
    return sum((byte & 127) << 7 * k for k, byte in enumerate(data[at:end])), end


def _records(data):
    """Protobuf bytes as a tree of [tag, number or bytes or records]; bytes that are no message stay bytes."""
    records, at = [], 0
    try:
        while at < len(data):
            tag, at = _take_varint(data, at)
            size, start = _take_varint(data, at) if tag & 7 in (0, 2) else ({1: 8, 5: 4}[tag & 7], at)
            at = start + size * (tag & 7 != 0)
            if tag < 8 or at > len(data):
                return data
            body = data[start:at]
            is_message = tag & 7 == 2 and not body.decode("latin-1").isprintable()
            records.append([tag, size if tag & 7 == 0 else _records(body) if is_message else body])
    except (IndexError, KeyError, StopIteration):
        return data
    return records


def _bytes(body):
    if not isinstance(body, list):
        return _varint(body) if isinstance(body, int) else body
    parts = [(tag, _bytes(inner)) for tag, inner in body]
    return b"".join(
        _varint(tag) + (_varint(len(data)) if tag & 7 == 2 else b"") + data for tag, data in parts
    )


def _places(records):
    for record in records if isinstance(records, list) else ():
        yield records, record
        yield from _places(record[1])


def mutate_records(data, chance):
    """Change what a file says and keep it well formed, so that the change reaches the passes."""
    places = list(_places(tree := _records(data)))
    for _ in range(chance.choice([1, 1, 1, 2, 4]) if places else 0):
        (siblings, record), action = chance.choice(places), chance.random()
        tag, body = record
        if action < 0.1 and record in siblings:
            siblings.remove(record)
        elif action < 0.2:
            siblings.append([tag, body])
        elif action < 0.25:
            record[0] = chance.randrange(1, 26) << 3 | tag & 7
        elif isinstance(body, int):
            record[1] = chance.choice([*NUMBERS, body + 1, body - 1])
        elif tag & 7 == 5 or (action < 0.6 and isinstance(body, bytes) and len(body) % 4 == 0):
            record[1] = _overwrite(body, chance)
        else:
            record[1] = _bytes(
                chance.choice([other for _, other in places if other[0] == tag] or [record])[1]
            )
    return _bytes(tree)


def _overwrite(data, chance):
    number = chance.choice(
        [struct.pack("<q", chance.choice(NUMBERS)), struct.pack("<f", chance.choice(FLOATS))]
    )
    at = chance.randrange(len(data) // len(number) or 1) * len(number)
    return (data[:at] + number + data[at + len(number) :])[: len(data)]


def mutate_bytes(data, chance, alphabet=bytes(range(256))):
    """Damage, as a disk or a download would."""
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, count = chance.randrange(len(data) + 1), chance.choice([1, 1, 1, 2, 8])
        noise = bytes(chance.choices(alphabet, k=count))
        added, dropped = chance.choice([(noise, count)] * 5 + [(noise, 0), (b"", count), (b"", len(data))])
        data = data[:at] + added + data[at + dropped :]
    return data


def mutate_elements(data, chance):
    """Change what an .xml file says and keep it well formed."""
    root = etree.fromstring(data)
    elements = [element for element in root.iter("*") if element is not root]
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        tag = chance.choice(["layer", "data", "data", "edge", chance.choice(elements).tag])
        peers, action = [element for element in elements if element.tag == tag] or elements, chance.random()
        element = chance.choice(peers)
        key = chance.choice(element.keys() or ["axis"])
        if action < 0.1 and element.getparent() is not None:
            element.getparent().remove(element)
        elif action < 0.15:
            chance.choice([element, *elements[:2]]).append(copy.deepcopy(chance.choice(elements)))
        elif action < 0.25:
            element.attrib.pop(key, None)
        elif action < 0.35 and tag == "layer":
            element.set("type", chance.choice(_layer_types()))
        elif action < 0.6:
            element.set(key, chance.choice(peers).get(key, ""))
        else:
            items = element.get(key, "").split(",")
            items[chance.randrange(len(items))] = str(chance.choice([*NUMBERS, *FLOATS, *WORDS]))
            element.set(key, ",".join(items))
    return etree.tostring(root)


@cache
def _layer_types():
    """All that the reader has a rule for, and those that it handles itself."""
    words = (Path(graphferry_ir.__file__).parent / "_ops/index.txt").read_text().split()
    own = "Assign Const If Loop Parameter ReadValue Result TensorIterator".split()
    return [word.removeprefix("openvino.") for word in words if word.startswith("openvino.")] + own * 3


def mutate_weights(data, chance):
    return _overwrite(data, chance) if chance.random() < 0.8 else mutate_bytes(data, chance)


def mutate_shaping(chance):
    keys = chance.sample(list(SHAPING), chance.choice([1, 1, 2]))
    shaping = {key: chance.choice(SHAPING[key]).encode() for key in keys}
    shaping[keys[0]] = mutate_bytes(shaping[keys[0]], chance, b"[](){},;:=.?-+*/~ \"'\\\0\xb2enxm0123456789")
    return {key: text.decode("latin-1") for key, text in shaping.items()}


def _ending(call):
    """How one call ends: "accepted", "refused", or else a finding."""

    def hang(*_):
        raise Hang(f"no end after {MAX_SECONDS} s")

    previous = signal.signal(signal.SIGPROF, hang)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        with warnings.catch_warnings(record=True, action="always") as leaked:
            call()
    except (Exception, Hang) as error:
        if isinstance(error, graphferry.GraphferryError) and not isinstance(error, PluginError):
            return _leak(leaked) or "refused"
        while isinstance(error, PluginError) and error.__cause__:
            error = error.__cause__
        *_, last = (f for f in traceback.extract_tb(error.__traceback__) if "/graphferry" in f.filename)
        return f"{type(error).__name__} at {last.filename}:{last.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    return _leak(leaked) or "accepted"


def _leak(leaked):
    return next((f"{w.category.__name__} at {w.filename}:{w.lineno}" for w in leaked), None)


def _files(path):
    weights = [path.with_suffix(".bin").read_bytes()] if path.suffix == ".xml" else []
    return path.suffix, path.read_bytes(), *weights


def _mutate_ir(data, weights, chance):
    if (action := chance.random()) < 0.15:
        return data, mutate_weights(weights, chance)
    return (mutate_bytes if action < 0.25 else mutate_elements)(data, chance), weights


def run(numbers, seed=0, extra=(), only=None):
    """Yields each case's number, the kind of thing that was mutated, and how it ended."""
    toolkit = graphferry.Toolkit()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        originals = [*seeds(toolkit, folder), *map(_files, extra)]
        originals = [original for original in originals if only in (None, original[0])]
        for number in numbers:
            chance = random.Random(f"{seed} {number}")
            if number % 10 == 0 and not only:
                kind, (suffix, data), shaping = "shaping", originals[0], mutate_shaping(chance)
            else:
                suffix, data, *weights = chance.choice(originals)
                kind, shaping = suffix, {}
                if weights:
                    data, weights = _mutate_ir(data, *weights, chance)
                    (folder / "case.bin").write_bytes(weights)
                else:
                    data = chance.choice([mutate_records, mutate_records, mutate_bytes])(data, chance)
            (source := folder / f"case{suffix}").write_bytes(data)
            destination = folder / chance.choice(["out.xml", "out.air", "out.onnx"])
            fp16 = chance.random() < 0.2
            convert = partial(toolkit.convert, source, destination, compress_to_fp16=fp16, **shaping)
            inspect = partial(toolkit.inspect, source, **shaping)
            yield number, kind, _ending(inspect if chance.random() < 0.1 else convert)
            for path in source, *folder.glob("out.*"):
                path.unlink()


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="further small models to mutate")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=[".onnx", ".air", ".xml"], help="mutate files of one format")
    args = parser.parse_args()
    for limit in resource.RLIMIT_DATA, resource.RLIMIT_FSIZE:  # A finding must not take the machine down.
        resource.setrlimit(limit, (3 * MAX_BYTES, 3 * MAX_BYTES))
    tally, findings, allowed = Counter(), Counter(), MAX_BYTES
    numbers = range(args.start, args.start + args.count)
    for number, kind, ending in run(numbers, args.seed, args.models, args.only):
        if _peak() > allowed:
            ending, allowed = f"a peak of {_peak() >> 20} MB", _peak()
        if ending in ("accepted", "refused"):
            tally[f"{kind} {ending}"] += 1
        else:
            findings[ending] += 1
            if findings[ending] == 1:
                print(f"case {number} ({kind}): {ending}", flush=True)
    print(f"{dict(sorted(tally.items()))}, {findings.total()} findings, peak {_peak() >> 20} MB")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
