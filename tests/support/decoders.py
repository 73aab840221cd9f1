"""Small decoders with random weights, spelled in the ways that exporters spell them."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support import noise, run_onnx

WORDS, WIDTH, HEADS, HEAD, CONTEXT = 96, 32, 4, 16, 80
PROMPTS = [np.random.default_rng(n).integers(3, WORDS, n).tolist() for n in (9, 21, 14)]
_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Decoder:
    """The traits of a model. `build` makes it, and `reference` runs it without any conversion."""

    attention: str = "guarded"  # Or swapped, filled, folded, grouped, einsum, standard, builder.
    positions: str = "input"  # Or counted, sliced, summed, learned, stretched, placed, none.
    mask: str = "causal"  # Or window, alibi, prefix, chunked, dilated, late, far, sinks, none.
    window: int = 5
    groups: int = 2
    softcap: float = 0.0
    length_first: bool = False
    has_mask: bool = True
    batch: int | str = "batch"
    dtype: type = np.float32
    is_named: bool = True
    shares_cache: bool = False  # Whether the second layer reads the keys and values of the first.
    joins_caches: bool = False  # Whether a layer's keys and values lie side by side in one cache.
    softmax: str = "op"  # Or shifted, spelled.
    has_echo: bool = False  # Whether each token is mixed with the one before, which a further state keeps.
    prompt_mask: str = ""  # If given, the model is merged, and this is the mask of its branch for prompts.

    @property
    def names(self):
        """Of the tokens, the mask, the positions and the logits."""
        return ("input_ids", "attention_mask", "position_ids", "logits") if self.is_named else tuple("abcd")

    @property
    def caches(self):
        return {f"in{k}": f"out{k}" for k in range(2 if self.shares_cache or self.joins_caches else 4)}

    def cache_shape(self, batch, past):
        width = HEAD * (1 + self.joins_caches)
        return [batch, past, self.groups, width] if self.length_first else [batch, self.groups, past, width]

    def build(self):
        tokens, mask, positions, logits = self.names
        shapes = {tokens: [self.batch, "length"]}
        shapes |= {mask: [self.batch, "total"]} if self.has_mask else {}
        shapes |= {positions: shapes[tokens]} if self.positions in ("input", "learned") else {}
        inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, s) for name, s in shapes.items()]
        shapes = {"cache_position": ["length"]} if self.positions == "placed" else {}
        inputs += [helper.make_tensor_value_info(name, TensorProto.INT64, s) for name, s in shapes.items()]
        kind, shape = (
            helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)),
            self.cache_shape(self.batch, "past"),
        )
        shape[3] = "head" if self.attention == "builder" else shape[3]
        inputs += [helper.make_tensor_value_info(name, kind, shape) for name in self.caches]
        inputs += [helper.make_tensor_value_info("echo", kind, [self.batch, 1, WIDTH])] * self.has_echo
        results = [logits, *self.caches.values(), *["last"] * self.has_echo]
        if self.prompt_mask:
            inputs.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
            then = _Spelling(self, "then", has_past=True).graph([], [f"then.{x}" for x in results])
            first = _Spelling(replace(self, mask=self.prompt_mask), "else", has_past=False)
            branches = {"then_branch": then, "else_branch": first.graph([], [f"else.{x}" for x in results])}
            choice = helper.make_node("If", ["use_cache_branch"], results, **branches)
            graph = helper.make_graph(
                [choice], "merged", inputs, map(helper.make_empty_tensor_value_info, results)
            )
        else:
            graph = _Spelling(self, "t", has_past=True).graph(inputs, results)
        imports = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def reference(self, prompt, steps):
        """The logits of the last token of a prompt and of each greedy step after it, from onnxruntime."""
        model, found, total = self.build(), [], len(prompt)
        states = [np.zeros(self.cache_shape(1, 0), self.dtype)] * len(self.caches)
        states.append(np.zeros((1, 1, WIDTH), self.dtype))
        tokens = prompt
        for _ in range(steps):
            places = list(range(total - len(tokens), total))
            feed = dict(zip(self.names, [[tokens], [[1] * total], [places]], strict=False))
            feed |= dict(zip([*self.caches, "echo"], states, strict=False))
            feed |= {"use_cache_branch": [bool(found)], "cache_position": places}
            logits, *states = run_onnx(model, {x.name: feed[x.name] for x in model.graph.input})
            found.append(logits[0, -1].astype(np.float32))
            tokens, total = [int(found[-1].argmax())], total + 1
        return np.array(found)


class _Spelling:
    """Writes the nodes of one graph. Each op is a method, whose operands may be literals."""

    def __init__(self, traits, prefix, has_past):
        self.traits, self.prefix, self.has_past = traits, prefix, has_past
        self.nodes, self.weights, self.seed = [], [], 0
        self.kind = helper.np_dtype_to_tensor_dtype(np.dtype(traits.dtype))

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"{self.prefix}{len(self.nodes)}.{k}" for k in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self.operand, operands)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def operand(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x)
        with np.errstate(over="ignore"):
            array = array.astype(self.traits.dtype) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        self.seed += 1
        return noise(*shape, seed=self.seed) * 1.5 / shape[0] ** 0.5

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def shape(self, *parts):
        return self.Concat(*(self.Unsqueeze(x, [0]) if isinstance(x, str) else [x] for x in parts), axis=0)

    def graph(self, inputs, names):
        traits, tokens = self.traits, self.traits.names[0]
        self.rows = self.size(tokens, 0) if traits.batch == "batch" else traits.batch
        self.length = self.size(tokens, 1)
        self.past = self.size("in0", 1 if traits.length_first else 2) if self.has_past else self.Identity(0)
        self.total = self.Add(self.past, self.length)
        x, caches = self.Gather(self.weight(WORDS, WIDTH) * 6, tokens), []
        x, self.angles = self.placed(x)
        echoes = []
        if traits.has_echo:
            if traits.has_mask:
                real = self.Slice(traits.names[1], self.shape(self.past), [2**62], [1])
                x = self.Mul(x, self.Cast(self.Unsqueeze(real, [2]), to=self.kind))
            both = self.Concat("echo", x, axis=1)
            x, echoes = self.Add(x, self.Slice(both, [0], [-1], [1])), [self.Slice(both, [-1], [2**62], [1])]
        for layer in range(2):
            count = 1 if traits.joins_caches else 2
            y, *presents = self.attend(x, list(traits.caches)[count * layer :][:count])
            parallel = self.Tanh(self.MatMul(x, self.weight(WIDTH, WIDTH)))
            x = self.Tanh(self.Add(self.Add(x, self.MatMul(y, self.weight(HEADS * HEAD, WIDTH))), parallel))
            caches += presents
        logits = self.MatMul(x, self.weight(WIDTH, WORDS))
        for value, name in zip([logits, *caches, *echoes], names, strict=True):
            self.nodes.append(helper.make_node("Identity", [value], [name]))
        outputs = map(helper.make_empty_tensor_value_info, names)
        return helper.make_graph(self.nodes, self.prefix, inputs, outputs, self.weights)

    def placed(self, x):
        """The embeddings with any learned positions, and any rotary angles."""
        kind, (_, mask, given, _) = self.traits.positions, self.traits.names
        rates = 0.8 ** np.arange(HEAD // 4)
        if kind in ("learned", "summed"):
            if kind == "summed":
                given = self.Slice(self.CumSum(mask, 1), self.shape(self.past), [2**62], [1])
            return self.Add(x, self.Gather(self.weight(CONTEXT, WIDTH) * 6, given)), None
        if kind == "sliced":
            return x, self.Slice(
                np.outer(range(CONTEXT), rates), self.shape(self.past), self.shape(self.total)
            )
        if kind == "none":
            return x, None
        counted = "cache_position" if kind == "placed" else self.Range(self.past, self.total, 1)
        places = given if kind == "input" else self.Unsqueeze(counted, [0])
        angles = self.Mul(self.Cast(self.Unsqueeze(places, [1, 3]), to=self.kind), rates)
        if kind == "stretched":
            angles = self.Where(self.Greater(self.total, 16), self.Mul(angles, 0.5), angles)
        return x, angles

    def rotated(self, x):
        """Only half of each head turns."""
        if not self.angles:
            return x
        a, b, rest = self.Split(x, [HEAD // 4, HEAD // 4, HEAD // 2], axis=3, outputs=3)
        cos, sin = self.Cos(self.angles), self.Sin(self.angles)
        turned = self.Sub(self.Mul(a, cos), self.Mul(b, sin)), self.Add(self.Mul(a, sin), self.Mul(b, cos))
        return self.Concat(*turned, rest, axis=3)

    def visible(self):
        kind, window = self.traits.mask, self.traits.window
        keys = self.Range(0, self.total, 1)
        queries = self.Unsqueeze(self.Range(self.past, self.total, 1), [1])
        back = self.Sub(queries, keys)
        shown = self.GreaterOrEqual(back, -(2**62) if kind == "none" else 0)
        if kind == "prefix":
            shown = self.Or(shown, self.Less(keys, window))
        limits = {
            "window": lambda: self.Less(back, window),
            "chunked": lambda: self.Equal(self.Div(keys, window), self.Div(queries, window)),
            "far": lambda: self.Less(self.Cast(back, to=self.kind), float(window)),
            "dilated": lambda: self.Equal(self.Mod(back, 2), 0),
            "late": lambda: self.Or(self.Less(queries, window), self.Greater(keys, 0)),
        }
        shown = self.Unsqueeze(self.And(shown, limits[kind]()) if kind in limits else shown, [0, 1])
        if self.traits.has_mask:
            shown = self.And(
                shown, self.Unsqueeze(self.Cast(self.traits.names[1], to=TensorProto.BOOL), [1, 2])
            )
        slopes = 0.5 ** np.arange(1, HEADS + 1).reshape(-1, 1, 1)
        return shown, self.Mul(self.Cast(back, to=self.kind), -slopes) if kind == "alibi" else 0.0

    def attend(self, x, pasts):
        traits, groups = self.traits, self.traits.groups
        q, k, v = (self.MatMul(x, self.weight(WIDTH, n * HEAD)) for n in (HEADS, groups, groups))
        if traits.attention == "builder":
            return self.builder(self.Concat(q, k, v, axis=2), pasts)
        swap = {"perm": [0, 2, 1, 3]}
        q, k, v = (
            self.Transpose(self.Reshape(y, self.shape(self.rows, self.length, n, HEAD)), **swap)
            for y, n in [(q, HEADS), (k, groups), (v, groups)]
        )
        q, k = self.rotated(q), self.rotated(k)
        if not pasts:
            y, presents = self.spelled(q, *self.presents), []
        elif traits.joins_caches:
            presents = [self.Concat(*pasts, self.Concat(k, v, axis=3), axis=2)]
            y = self.spelled(q, *self.Split(*presents, [HEAD, HEAD], axis=3, outputs=2))
        elif traits.attention == "standard":
            y, *presents = self.Attention(q, k, v, "", *pasts, is_causal=1, scale=0.3, outputs=3)
        else:
            presents = [self.Transpose(y, **swap) for y in (k, v)] if traits.length_first else [k, v]
            if self.has_past:
                axis = 1 if traits.length_first else 2
                presents = [self.Concat(*pair, axis=axis) for pair in zip(pasts, presents, strict=True)]
            self.presents = presents
            y = self.spelled(q, *(self.Transpose(y, **swap) if traits.length_first else y for y in presents))
        return self.Reshape(
            self.Transpose(y, **swap), self.shape(self.rows, self.length, HEADS * HEAD)
        ), *presents

    def builder(self, packed, pasts):
        traits, mask = self.traits, self.traits.names[1]
        last = self.Sub(self.ReduceSum(mask, [1], keepdims=0), 1)
        lengths = [self.Cast(x, to=TensorProto.INT32) for x in (last, self.size(mask, 1))]
        angles = np.outer(range(CONTEXT), 0.8 ** np.arange(HEAD // 2))
        settings = {
            "num_heads": HEADS,
            "kv_num_heads": traits.groups,
            "do_rotary": 1,
            "softcap": traits.softcap,
        }
        settings |= {"local_window_size": traits.window} if traits.mask == "window" else {}
        settings |= {"smooth_softmax": 1} if traits.mask == "sinks" else {}
        operands = packed, "", "", *pasts, *lengths, np.cos(angles), np.sin(angles)
        return self.GroupQueryAttention(*operands, domain="com.microsoft", outputs=3, **settings)

    def spelled(self, q, k, v):
        style, groups, (shown, bias) = self.traits.attention, self.traits.groups, self.visible()
        heads = self.shape(self.rows, HEADS, -1, HEAD)
        k, v = self.Unsqueeze(k, [2]), self.Unsqueeze(v, [2])
        if style == "grouped":
            q, shown = (
                self.Reshape(q, self.shape(self.rows, groups, HEADS // groups, -1, HEAD)),
                self.Unsqueeze(shown, [1]),
            )
            scores = self.MatMul(q, self.Transpose(k, perm=[0, 1, 2, 4, 3]))
        else:
            k, v = (self.Reshape(self.Expand(y, [HEADS // groups, 1, 1]), heads) for y in (k, v))
            flat = self.Transpose(self.Reshape(k, self.shape(-1, self.total, HEAD)), perm=[0, 2, 1])
            if style == "einsum":
                scores = self.Einsum(q, k, equation="bhqd,bhkd->bhqk")
            elif style == "folded":
                q, v = (
                    self.Reshape(q, self.shape(-1, self.length, HEAD)),
                    self.Reshape(v, self.shape(-1, self.total, HEAD)),
                )
                scores = self.Reshape(
                    self.MatMul(q, flat), self.shape(self.rows, HEADS, self.length, self.total)
                )
            else:
                k = (
                    self.Reshape(flat, self.shape(self.rows, HEADS, HEAD, self.total))
                    if style == "swapped"
                    else self.Transpose(k, perm=[0, 1, 3, 2])
                )
                scores = self.MatMul(self.Mul(q, 0.8), self.Mul(k, 1.25))
        scores = self.Div(scores, 3.0)
        if cap := self.traits.softcap:
            scores = self.Mul(self.Tanh(self.Div(scores, cap)), cap)
        if style == "filled":
            scores = self.Where(shown, self.Add(scores, bias), _LOWEST)
        else:
            scores = self.Add(self.Where(shown, bias, -np.inf if style == "guarded" else _LOWEST), scores)
        if self.traits.softmax != "op":
            scores = self.Sub(scores, self.ReduceMax(scores, [-1]))
        if self.traits.softmax == "spelled":
            weights = self.Div(powers := self.Exp(scores), self.ReduceSum(powers, [-1]))
        else:
            weights = self.Softmax(scores, axis=-1)
        if style == "guarded":
            weights = self.Where(self.IsNaN(weights), 0.0, weights)
        if style == "folded":
            weights = self.Reshape(weights, self.shape(-1, self.length, self.total))
        if style == "einsum":
            return self.Einsum(weights, v, equation="bhqk,bhkd->bhqd")
        return self.Reshape(self.MatMul(weights, v), heads)


PAGED = {
    "optimum": Decoder(),
    "dynamo": Decoder("swapped", "counted"),
    "learned positions": Decoder("filled", "learned", groups=HEADS),
    "positions from the mask": Decoder("folded", "summed", groups=1),
    "by hand": Decoder("grouped", "sliced", length_first=True, has_mask=False),
    "one sequence": Decoder("swapped", "counted", batch=1),
    "standard op": Decoder("standard", has_mask=False),
    "window": Decoder(mask="window"),
    "alibi": Decoder("filled", "none", "alibi"),
    "builder": Decoder("builder", "none", "window"),
    "cache_position": Decoder(positions="placed"),
    "einsum": Decoder("einsum", softmax="spelled"),
    "joined caches": Decoder("swapped", joins_caches=True, softmax="shifted"),
    "shared cache": Decoder(shares_cache=True),
    "unusual names": Decoder(is_named=False),
    "merged": Decoder(mask="none", prompt_mask="causal"),
}
"""Models that paged attention can run."""
UNPAGED = {
    "prefix": Decoder(mask="prefix"),
    "chunked": Decoder(mask="chunked", has_mask=False),
    "softcap": Decoder("swapped", softcap=1.5),
    "stretched positions": Decoder(positions="stretched"),
    "sinks": Decoder("builder", "none", "sinks"),
    "a state of fixed size": Decoder(has_echo=True),
}
"""Models that it would get wrong."""
