"""The ops of onnxruntime's CPU provider that have no rule, each with the reason and a way round."""

from typing import Any, NoReturn

from graphferry.errors import Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_REASONS = {
    "BeamSearch GreedySearch Sampling WhisperBeamSearch": (
        "it is a whole generation loop; convert the encoder and the decoder that it was built from"
    ),
    "BifurcationDetector DecoderMaskedMultiHeadAttention DynamicTimeWarping": (
        "it belongs to onnxruntime's generation loop; export the decoder on its own, with MultiHeadAttention"
    ),
    "GatedDeltaNet SparseAttention VarlenCausalConvWithState": (
        "it works on packed requests or block-sparse caches; export with LinearAttention, "
        "GroupQueryAttention or CausalConvWithState"
    ),
    "NGramHashMapping VarlenNGramHashMapping": (
        "it needs 64-bit products, which the runtimes compute in 32; pass its result in with --input"
    ),
    "GatherPacked MatMulFpQ4": "its weights are packed for one kernel; quantize to MatMulNBits instead",
    "SparseToDenseMatMul": "no format that is written has sparse inputs; export with MatMul",
    "AttnLSTM MaxpoolWithMask WordConvEmbedding": "only its kernel defines it; export with standard ops",
}
_REASON_OF = {name: reason for names, reason in _REASONS.items() for name in names.split()}


@rules.decomposes(*(f"com.microsoft.{name}" for name in _REASON_OF))
def refuse(op: Builder, *operands: Value | None, **attributes: Any) -> NoReturn:
    raise Unsupported(_REASON_OF[op.node.op_type])
