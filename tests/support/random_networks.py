"""Random short chains of a network's layers, which are what a runtime fuses, and may fuse wrongly."""

import numpy as np

from support import noise
from support.random_graphs import RandomGraph

ACTIVATIONS = "Abs Elu Gelu HardSigmoid HardSwish LeakyRelu Relu Sigmoid Softplus Tanh".split()


def fixed(dim):
    """The size of a dim that is not free, or else 0."""
    return dim[0] if dim[0] == dim[1] else 0


def spatial(shape, size_of):
    """The dims of an image after a window has passed, given a function of the axis and its size."""
    return [tuple(size_of(axis, size) for size in dim) for axis, dim in enumerate(shape[2:])]


class RandomNetwork(RandomGraph):
    """Sizes are often equal, since constants that are applied along the wrong axis then still fit."""

    STEPS, TENSORS, WIDTH = ("layer_", "step_transpose", "step_reduce", "step_softmax"), 5, 1

    def start(self):
        chance = self.chance
        sizes, freedom = chance.choice([[3], [4], [1, 2, 3, 4, 6, 8]]), chance.randrange(2)
        odds = [0.8, 0.1, 0.5, 0.4, 0.3][: chance.choice([2, 3, 3, 4, 4, 4, 5])]
        return {"x": [(n := chance.choice(sizes), n + freedom * (chance.random() < odd)) for odd in odds]}

    def weight(self, *shape):
        return noise(*shape, seed=len(self.nodes) + len(self.weights)) / 2

    def matrix(self, axis, *shape):
        """The weights of a product, whose output channels lie along an axis."""
        return self.weight(*shape)

    def layer_activation(self, x, shape):
        return self.op(self.chance.choice(ACTIVATIONS), x), shape

    def layer_swish(self, x, shape):
        return self.op("Mul", x, self.op("Sigmoid", x)), shape

    def layer_along_an_axis(self, x, shape):
        axis = self.chance.choice([1, -1, self.axis(shape)]) % len(shape)
        values = self.weight(fixed(shape[axis]) or 1, *[1] * (len(shape) - axis - 1))
        return self.op(self.chance.choice(["Add", "Max", "Mul", "PRelu", "Sub"]), x, values), shape

    def layer_batch_norm(self, x, shape):
        if len(shape) < 2 or not (count := fixed(shape[1])):
            return self.layer_activation(x, shape)
        scale, bias, mean, spread = self.weight(4, count)
        return self.op("BatchNormalization", x, scale, bias, mean, np.abs(spread) + 0.5), shape

    def layer_convolution(self, x, shape):
        chance, count = self.chance, len(shape) - 2
        if count < 1 or not (channels := fixed(shape[1])):
            return self.layer_linear(x, shape)
        group, kernel, stride = chance.choice([1, channels]), chance.randint(1, 3), chance.randint(1, 2)
        filters, pads = group * chance.randint(1, 2), [chance.randrange(3) for _ in range(2 * count)]
        window = {"group": group, "strides": [stride] * count, "pads": pads}
        if chance.random() < 0.3:
            op, w = "ConvTranspose", self.matrix(1, channels, filters // group, *[kernel] * count)
            dims = spatial(shape, lambda k, size: (size - 1) * stride + kernel - sum(pads[k::count]))
        else:
            op, w = "Conv", self.matrix(0, filters, channels // group, *[kernel] * count)
            dims = spatial(shape, lambda k, size: (size + sum(pads[k::count]) - kernel) // stride + 1)
        return self.op(op, x, w, self.weight(filters), **window), [shape[0], (filters, filters), *dims]

    def layer_pool(self, x, shape):
        if (count := len(shape) - 2) < 1:
            return self.layer_activation(x, shape)
        op, pad = self.chance.choice(["AveragePool", "MaxPool"]), self.chance.randrange(2)
        y = self.op(op, x, kernel_shape=[2] * count, pads=[pad] * 2 * count)
        return y, shape[:2] + spatial(shape, lambda _, size: size + 2 * pad - 1)

    def layer_zeros_around(self, x, shape):
        pads = [int(axis > 1) for axis in range(len(shape))]
        return self.op("Pad", x, pads * 2), shape[:2] + spatial(shape, lambda _, size: size + 2)

    def layer_linear(self, x, shape):
        if not (depth := fixed(shape[-1])):
            return self.layer_activation(x, shape)
        w = self.weight(depth, columns := self.chance.choice([max(depth, 2), 5]))
        if self.chance.randrange(2):
            axis = self.chance.randrange(2)
            scales = np.abs(self.weight(w.shape[axis])) / 20 + 0.01
            w = self.op("DequantizeLinear", (40 * w).astype(np.int8), scales, axis=axis)
        return self.op("MatMul", x, w), [*shape[:-1], (columns, columns)]

    def layer_tile(self, x, shape):
        repeats = [self.chance.choice([1, 1, 2]) for _ in shape]
        return self.op("Tile", x, repeats), [(a * n, b * n) for (a, b), n in zip(shape, repeats, strict=True)]

    def layer_residual(self, x, shape):
        branch, same = self.layer_activation(x, shape)
        if self.chance.randrange(2):
            branch = self.op("ReduceMean", branch, [self.axis(shape)])
        return self.op("Add", *self.chance.sample([x, branch], 2)), same
