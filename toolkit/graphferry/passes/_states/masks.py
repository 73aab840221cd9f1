"""Shows that a decoder's mask is causal, finds its window and its ALiBi slopes, and builds it anew."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder
from graphferry.opset._standard.attention import DECODER_MASK
from graphferry.passes._fusion.attention import HIDES
from graphferry.passes._states.ports import Ports
from graphferry.passes._states.probes import Prober, Sizes

_ROUNDING = 1e-6


class Causal(NamedTuple):
    """A mask by which a token sees itself and those before it: all of them, or `window` in all."""

    window: int = 0
    slopes: tuple[float, ...] = ()
    """What each head subtracts from a score for each step back."""

    def holds(self, bias: Array, sizes: Sizes) -> bool:
        """Whether a bias gives the weights that this mask gives."""
        steps = sizes.positions[:, None] - np.arange(sizes.total)
        visible = (steps >= 0) & (steps < (self.window or sizes.total))
        relative = _relative(bias, sizes)
        wanted = -np.array(self.slopes or [0], np.float32)[:, None, None] * steps.astype(np.float32)
        slack = _ROUNDING * max(map(abs, self.slopes), default=0) * sizes.total
        with np.errstate(invalid="ignore"):
            return bool(np.where(visible, abs(relative - wanted) <= slack, relative <= HIDES).all())


def _relative(bias: Array, sizes: Sizes) -> Array:
    """Each key's bias, less that of the query's own key. A softmax sees only these differences."""
    own = np.diagonal(bias, sizes.past, 2, 3)[..., None]
    with np.errstate(all="ignore"):
        return np.where(own > HIDES, bias - own, np.nan)


def as_bias(mask: Array, sizes: Sizes) -> Array:
    """A mask as float32 [batch or 1, heads or 1, queries, keys]."""
    bias = mask.astype(np.float32, copy=False)
    return np.broadcast_to(bias, (*np.broadcast_shapes(bias.shape[:-2], (1, 1)), sizes.length, sizes.total))


def describe_mask(mask: Value | None, prober: Prober, keep: Callable[[Sizes], bool] = bool) -> Causal:
    """The causal mask that a bias equals at all sizes that `keep` approves. Else this raises Unsupported."""
    if mask is None:
        if keep(Sizes(1, 0, 2)):
            raise Unsupported("a token sees later ones")
        return Causal()
    found = None
    for sizes, bias in prober.samples(mask, as_bias, keep):
        if found is None:  # The longest sequence shows any window.
            seen = int((_relative(bias, sizes)[0, :, -1] > HIDES).any(axis=0).sum())
            pair = Sizes(1, 1, 1)
            slopes = -_relative(as_bias(prober.compute(mask, pair), pair), pair)[0, :, 0, 0]
            has_slopes = seen > 1 and slopes.any() and np.isfinite(slopes).all()
            found = Causal(seen if seen < sizes.total else 0, tuple(slopes.tolist()) if has_slopes else ())
        if not found.holds(bias, sizes):
            raise Unsupported(f"it is neither causal nor a sliding window at {sizes.total} tokens")
    return found or Causal()


def _places(op: Builder, ports: Ports) -> tuple[Value, Value, Value]:
    """The places of keys and of queries, and which keys padding leaves visible.

    A padded token still sees itself, since a row with no key at all would fill the cache with NaN.
    """
    total = op.dim(ports.mask, 1)
    keys = op.Unsqueeze(op.Range(0, total, 1), [0, 1, 2])
    queries = op.Unsqueeze(op.Range(op.Sub(total, op.dim(ports.tokens, 1)), total, 1), [0, 1, 3])
    real = op.Unsqueeze(op.cast(ports.mask, ElementType.BOOL), [1, 2])
    return keys, queries, op.Or(real, op.Equal(keys, queries))


def build_mask(op: Builder, ports: Ports, mask: Causal, heads: int) -> Value:
    """The bias of a causal mask that hides padding too."""
    keys, queries, real = _places(op, ports)
    visible = op.And(op.LessOrEqual(keys, queries), real)
    slopes = mask.slopes * heads if len(mask.slopes) == 1 else mask.slopes
    return op.call(DECODER_MASK, visible, keys, queries, window=mask.window, slopes=slopes)


def hide_padding(op: Builder, ports: Ports, bias: Value | None, keys: Value) -> Value:
    """A bias that also hides padding. Keys beyond the sequence, such as sinks, stay as they are."""
    real = op.cast(_places(op, ports)[2], ElementType.FLOAT)
    real = op.Pad(real, [0, op.Sub(op.dim(keys, 2), op.dim(ports.mask, 1))], 1.0, [3])
    return op.Where(op.Greater(real, 0), bias or op.constant(0, keys.type), -np.inf)
