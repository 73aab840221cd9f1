"""Random graphs with If and Loop, and random arithmetic on integers that wraps."""

import numpy as np
from onnx import TensorProto, helper

from support.random_graphs import RandomGraph

NARROW = [np.int8, np.uint8, np.int16, np.uint16]


def type_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class RandomControl(RandomGraph):
    """Bodies compute, hand on what they were given, or hand on a tensor from outside."""

    STEPS = ("flow_", "step_binary", "step_concat", "step_reduce", "step_slice", "step_unary")
    TENSORS = 9

    def body(self, inputs, build):
        """A subgraph of the nodes that `build` adds. It returns the results, as names and types."""
        first = len(self.nodes)
        results = [(self.op("Identity", name), type) for name, type in build()]
        nodes = self.nodes[first:]
        self.nodes[first:] = [helper.make_node("Identity", [], [])] * len(nodes)  # Keeps the names apart.
        return helper.make_graph(
            nodes, "body", inputs, [helper.make_tensor_value_info(*result, None) for result in results]
        )

    def like(self, shape, *inner):
        """A tensor of some shape: one that is at hand, or a function of one or two."""
        peers = [*inner, *inner, *(name for name, dims in self.shapes.items() if dims == shape)]
        a, b = self.chance.choices(peers, k=2)
        if (draw := self.chance.random()) < 0.6:
            return a if draw < 0.4 else self.op("Softmax", a)
        return self.op("Tanh", self.op("Sub", a, self.op("Neg", b)))

    def flow_if(self, x, shape):
        def branch():
            return self.body([], lambda: [(self.like(shape, x), TensorProto.FLOAT)])

        condition = self.op("Less", self.dim("x", 0), [self.chance.choice([1, 3, 9])])
        return self.op("If", condition, then_branch=branch(), else_branch=branch()), shape

    def flow_loop(self, x, shape):
        chance, stem = self.chance, f"s{len(self.nodes)}"
        step, going, *states = names = [f"{stem}_{k}" for k in range(4)]
        types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), *[(TensorProto.FLOAT, None)] * 2]
        inputs = [helper.make_tensor_value_info(name, *type) for name, type in zip(names, types, strict=True)]
        trips = chance.choice([(1, 1), (3, 3), (1, 2), (0, 1)])
        limit, grows = chance.choice([None, 1, 2]), chance.random() < 0.3

        def build():
            goes_on = going if limit is None else self.op("Less", step, limit - 1)
            results = [self.like(shape, *states[: 2 - grows]) for _ in range(3)]
            if grows:
                results[1] = self.op("Concat", states[1], x, axis=0)
                if chance.randrange(2):
                    results[0] = self.op("Add", results[0], self.op("ReduceMean", results[1], [0]))
            return [(goes_on, TensorProto.BOOL), *((name, TensorProto.FLOAT) for name in results)]

        count = trips[0]
        if trips[0] != trips[1]:  # The first dim of x is 2, and then 3.
            count = self.op("Squeeze", self.op("Add", self.dim("x", 0), [trips[0] - 2]))
        name = self.op("Loop", count, True, x, self.like(shape, x), body=self.body(inputs, build))
        self.nodes[-1].output.extend([f"{name}_second", f"{name}_rows"])
        if trips[0] and chance.randrange(2):
            return f"{name}_rows", [tuple(min(count, limit or count) for count in trips), *shape]
        return chance.choice([name, f"{name}_second"][: 2 - grows]), shape


class RandomIntegers(RandomGraph):
    """Between steps the tensors are floats that hold whole numbers, so that any width may come next."""

    STEPS = ("whole_", "step_concat", "step_gather", "step_slice", "step_transpose")
    TENSORS = 8

    def start(self):
        return {"x": [(2, 3), (5, 4), (4, 4)]}

    def feeds(self):
        return [{"x": np.rint(feed["x"] * 64) * 4} for feed in super().feeds()]

    def narrowed(self, x, dtype):
        return self.op("Cast", self.op("Cast", x, to=TensorProto.INT32), to=type_of(dtype))

    def whole_arithmetic(self, x, shape):
        chance, dtype = self.chance, self.chance.choice(NARROW)
        y = self.narrowed(x, dtype)
        for _ in range(chance.randint(1, 3)):
            op = chance.choice("Abs Add BitwiseNot BitwiseXor Div Mod Mul Neg Sub".split())
            op = "Mul" if op == "Neg" and np.iinfo(dtype).min == 0 else op
            other = dtype(chance.choice([3, 7, np.iinfo(dtype).max]))
            y = self.op(op, y) if op in ("Abs", "BitwiseNot", "Neg") else self.op(op, y, other)
        return self.op("Cast", y, to=TensorProto.FLOAT), shape

    def whole_mask(self, x, shape):
        y = self.narrowed(x, np.uint8)
        mask = (
            self.op("Cast", y, to=TensorProto.BOOL)
            if self.chance.randrange(2)
            else self.op("Less", y, np.uint8(99))
        )
        bits = self.op("Cast", mask, to=TensorProto.UINT8)
        return self.op(
            "Cast", self.op("Where", mask, *self.chance.sample([bits, y], 2)), to=TensorProto.FLOAT
        ), shape
