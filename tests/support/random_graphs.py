"""Random small graphs, with constants, free dims and shape arithmetic."""

import random

import numpy as np
from onnx import TensorProto, helper

from support import make_model, noise


def names_read(node):
    """Its inputs, and all that its subgraphs read."""
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [*node.input, *(name for body in bodies for inner in body.node for name in names_read(inner))]


class RandomGraph:
    """Each step makes a float tensor from an earlier one.

    Each dim is a pair: its sizes in the two runs. A size that is baked in shows in one of them.
    """

    STEPS, TENSORS, WIDTH = ("step_",), 12, 4

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.nodes, self.weights = [], {}
        self.shapes = self.start()
        steps = [getattr(self, name) for name in dir(self) if name.startswith(self.STEPS)]
        while len(self.shapes) < self.TENSORS:
            name = self.chance.choice(list(self.shapes)[-self.WIDTH :])
            result, shape = self.chance.choice(steps)(name, list(self.shapes[name]))
            if 0 < len(shape) <= 5 and np.min(shape) > 0 and np.prod(shape, axis=0).max() < 5000:
                self.shapes[self.finish(result)] = shape

    def finish(self, result):
        """What later steps read of a step's result."""
        return result

    def start(self):
        return {"x": [(2, 3), (5, 4), (4, 4)], self.constant(noise(3, 4)): [(3, 3), (4, 4)]}

    def model(self, outputs=None):
        outputs = outputs or [name for name in self.shapes if name.startswith("t")][-self.WIDTH :]
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(names_read(node))
                nodes.insert(0, node)
        declared = [a if a == b else f"d{axis}" for axis, (a, b) in enumerate(self.shapes["x"])]
        return make_model(nodes, {"x": noise(1)}, outputs, self.weights, shapes={"x": declared})

    def feeds(self):
        return [{"x": noise(*sizes)} for sizes in zip(*self.shapes["x"], strict=True)]

    def constant(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def op(self, op, *operands, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def axis(self, shape):
        return self.chance.randrange(-len(shape), len(shape))

    def dim(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def step_unary(self, x, shape):
        return self.op(self.chance.choice(["Relu", "Tanh", "Neg", "Abs", "Sigmoid", "Identity"]), x), shape

    def step_binary(self, x, shape):
        peers = [name for name, other in self.shapes.items() if other == shape[-len(other) :]]
        weight = noise(*(a if a == b else 1 for a, b in shape[self.axis(shape) :]), seed=len(self.nodes))
        operands = self.chance.sample([x, self.chance.choice([*peers, weight])], 2)
        return self.op(self.chance.choice(["Add", "Sub", "Mul", "Max", "Min"]), *operands), shape

    def step_transpose(self, x, shape):
        order = self.chance.sample(range(len(shape)), len(shape))
        return self.op("Transpose", x, perm=order), [shape[k] for k in order]

    def step_reduce(self, x, shape):
        axis, keep = self.axis(shape) % len(shape), self.chance.randrange(2)
        shape[axis : axis + 1] = [(1, 1)] * keep
        op = self.chance.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        return self.op(op, x, [axis], keepdims=keep), shape

    def step_softmax(self, x, shape):
        return self.op("Softmax", x, axis=self.axis(shape)), shape

    def step_matmul(self, x, shape):
        if shape[-1][0] != shape[-1][1]:
            return self.step_unary(x, shape)
        return self.op("MatMul", x, noise(shape[-1][0], 3) / 2), [*shape[:-1], (3, 3)]

    def step_unsqueeze(self, x, shape):
        shape.insert(axis := self.chance.randint(0, len(shape)), (1, 1))
        return self.op("Unsqueeze", x, [axis]), shape

    def step_concat(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = tuple(2 * size for size in shape[axis])
        return self.op("Concat", x, self.op("Neg", x), axis=axis), shape

    def step_slice(self, x, shape):
        axis, step = self.axis(shape), self.chance.choice([1, 1, 2, -1, -2])
        start, end = self.chance.choice([0, 1, -1, -2]), self.chance.choice([-1, 2, 2**63 - 1, -(2**63)])
        if min(shape[axis]) < 2 or not all(range(size)[start:end:step] for size in shape[axis]):
            return self.step_unary(x, shape)
        shape[axis] = tuple(len(range(size)[start:end:step]) for size in shape[axis])
        return self.op("Slice", x, [start], [end], [axis], [step]), shape

    def step_take_half(self, x, shape):
        axis = self.axis(shape)
        half = self.op("Div", self.op("Add", self.dim(x, axis), [1]), [2])
        shape[axis] = tuple((size + 1) // 2 for size in shape[axis])
        return self.op("Slice", x, [0], half, [axis]), shape

    def step_merge_axes(self, x, shape):
        if len(shape) < 2:
            return self.step_unsqueeze(x, shape)
        k = self.chance.randrange(len(shape) - 1)
        dims = [self.dim(x, axis) for axis in range(len(shape))]
        dims[k : k + 2] = [self.op("Mul", *dims[k : k + 2]) if self.chance.randrange(2) else [-1]]
        shape[k : k + 2] = [tuple(a * b for a, b in zip(*shape[k : k + 2], strict=True))]
        return self.op("Reshape", x, self.op("Concat", *dims, axis=0)), shape

    def step_expand_by_batch(self, x, shape):
        sizes = self.op("Concat", self.dim("x", 0), self.op("Shape", x), axis=0)
        return self.op("Expand", x, sizes), [(2, 3), *shape]

    def step_add_positions(self, x, shape):
        positions = self.op("Range", 0, self.op("Squeeze", self.dim(x, -1)), 1)
        return self.op("Add", x, self.op("Cast", positions, to=TensorProto.FLOAT)), shape

    def step_pad(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = tuple(size + 3 for size in shape[axis])
        return self.op("Pad", x, [1, 2], "", [axis], mode=self.chance.choice(["constant", "edge"])), shape

    def step_gather(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = (3, 3)
        return self.op("Gather", x, [0, -1, 0], axis=axis), shape

    def step_fill(self, x, shape):
        zeros = self.op("ConstantOfShape", self.op("Shape", x))
        return self.op("Where", self.op("Less", x, zeros), zeros, x), shape
