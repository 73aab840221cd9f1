"""Faults whose remedy is one step inside a lowering, which asks `applies` there."""

from graphferry_ir._workarounds._workaround import Workaround

empty_sort = Workaround(
    "top-k-of-none", "If k is 0, the fast `TopK` gives a wrong shape or crashes the process."
)
huge_limit = Workaround("box-limit-crashes", "`NonMaxSuppression` crashes the process on a huge limit.")
signed_shift = Workaround("uint32-shifted-as-int32", "A right shift of uint32 extends the highest bit.")
shared_stream = Workaround(
    "random-nodes-draw-alike", "Every unseeded `RandomUniform` draws the same numbers."
)
fixed_state = Workaround(
    "state-fixes-batch", "A recurrent layer fails if its state has a fixed batch and its input has not."
)
mangled_strings = Workaround(
    "strings-mangled", "Layers that move strings copy their pointers, or mangle them, or do not load."
)
