"""Random networks with a quantizer after most layers, as a quantization tool leaves them."""

import numpy as np

from support import run_onnx
from support.random_networks import RandomNetwork, fixed

MARGIN = 2e-4  # In steps. No value is nearer than this to a tie, so every runtime must give the same codes.


class RandomQuantized(RandomNetwork):
    """Weights have 7 bits, which cannot overflow a kernel."""

    STEPS = (*RandomNetwork.STEPS, "step_binary", "step_concat", "step_gather", "step_pad", "step_slice")
    TENSORS, WIDTH = 9, 3

    def start(self):
        self.shapes = super().start()
        return self.shapes | {self.quantized("x"): self.shapes["x"]}

    def finish(self, result):
        return self.quantized(result) if self.chance.random() < 0.8 else result

    def quantized(self, x):
        model, chance = self.model([self.op("Identity", x)]), self.chance
        values = np.concatenate([run_onnx(model, feed)[0].ravel() for feed in self.feeds()])
        low, high = min(values.min(), 0), max(values.max(), 0.1)
        if chance.random() < 0.25:
            low, high = -max(high, -low), max(high, -low) * 127 / 128
        zero = round(-255 * float(low / (high - low)))
        zero = np.uint8(zero) if chance.random() < 0.6 else np.int8(zero - 128)
        for _ in range(20):
            scale = np.float32((high - low) / 255 * chance.uniform(0.9, 1.1))
            if np.abs(values / scale % 1 - 0.5).min() > MARGIN:
                return self.op("DequantizeLinear", self.op("QuantizeLinear", x, scale, zero), scale, zero)
        return x

    def matrix(self, axis, *shape):
        codes = np.clip(np.rint(50 * self.weight(*shape)), -63, 63).astype(np.int8)
        scales = np.abs(self.weight(*self.chance.choice([[], [shape[axis]]]))) / 200 + np.float32(0.005)
        if self.chance.random() < 0.8:
            return self.op("DequantizeLinear", codes, scales, axis=axis)
        zeros = np.full(scales.shape, 64, np.uint8)
        return self.op("DequantizeLinear", (codes + 64).astype(np.uint8), scales, zeros, axis=axis)

    def layer_linear(self, x, shape):
        if not (depth := fixed(shape[-1])):
            return self.layer_activation(x, shape)
        y = self.op("MatMul", x, self.matrix(1, depth, columns := self.chance.choice([max(depth, 2), 5])))
        y = self.op("Add", y, self.weight(columns)) if self.chance.randrange(2) else y
        return y, [*shape[:-1], (columns, columns)]

    def layer_product(self, x, shape):
        """Kernels are the point, so they get a second chance."""
        return self.chance.choice([self.layer_convolution, self.layer_linear])(x, shape)

    def layer_factor(self, x, shape):
        return self.op(self.chance.choice(["Div", "Mul"]), x, np.float32(self.chance.uniform(0.2, 3))), shape

    def layer_clip(self, x, shape):
        return self.op("Clip", x, np.float32(-0.31), np.float32(0.77)), shape

    def layer_join(self, x, shape):
        if len(shape) < 2:
            return self.layer_clip(x, shape)
        other = self.chance.choice([name for name, dims in self.shapes.items() if dims == shape])
        shape[1] = tuple(2 * size for size in shape[1])
        return self.op("Concat", x, other, axis=1), shape

    def layer_upsample(self, x, shape):
        if len(shape) != 4:
            return self.layer_clip(x, shape)
        y = self.op("Resize", x, "", np.float32([1, 1, 2, 2]), mode=self.chance.choice(["nearest", "linear"]))
        return y, shape[:2] + [(2 * a, 2 * b) for a, b in shape[2:]]

    def layer_attention(self, x, shape):
        if (rank := len(shape)) < 2:
            return self.layer_clip(x, shape)
        keys = self.finish(self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
        scores = self.op("Mul", self.finish(self.op("MatMul", x, keys)), np.float32(0.3))
        return self.op("MatMul", self.finish(self.op("Softmax", scores)), x), shape
