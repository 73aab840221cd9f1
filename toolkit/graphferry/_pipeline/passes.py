"""The list of passes, in the order in which they run.

A pass that most conversions skip imports its code only when it runs.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.errors import UsageError
from graphferry.graph import Model
from graphferry.passes._control_flow import open_ranks, resolve_control_flow
from graphferry.passes._fold import separate_symbols, simplify
from graphferry.passes._lower import lower
from graphferry.passes._prune import prune
from graphferry.passes._tie_weights import tie_weights
from graphferry.plugin import Backend, Option, Pass, PassContext

ENTRIES = {"source": "separate-symbols", "simplified": "simplify", "lowered": "lower"}
"""The pass that brings a graph to each stage."""
_COMPRESSION = (
    Option("weights", "", "Store weights in fewer bits.", choices=["int8", "int4", "fp16"]),
    Option("group_size", 0, "How many weights share a scale: by default 64 at int4, and -1 for a channel."),
    Option("keep_int8", "", "Weights or nodes, as patterns between commas, that get 8 bits."),
    Option("keep_float", "", "Weights or nodes, as patterns between commas, that are not compressed."),
    Option("all_layers", False, "At int4, give 4 bits to tables, the last product and sensitive ones too."),
    Option("balance", True, "Scale sensitive channels up before rounding, and what feeds them down."),
)
_IDLE = {"": ("group_size", "keep_int8", "keep_float"), "fp16": ("group_size", "keep_int8")}
_WIDENED = 0.2  # Lowering adds a few constants, but weights that grow by this share have been widened.
_OPEN_RANKS = Option(
    "open_ranks", False, "Write tensors of unknown rank, for a caller who reshapes the model."
)
_NARROW = Option("narrow_weights", True, "Store weights in 16 bits where that changes none of them.")
_STATEFUL = Option("stateful", "false", "true makes state of caches; or name pairs, as in INPUT=OUTPUT.")


def pipeline(backend: Backend, plugins: Sequence[Pass]) -> list[Pass]:
    """The toolkit's passes for a backend, with those of the plugins at their stages."""

    def of_plugins(stage: str) -> list[Pass]:
        return [p for p in plugins if p.stage == stage and p.backend in (None, backend.name, backend.dialect)]

    def if_wanted(step: Pass) -> list[Pass]:
        return [step] if step.name in backend.wants else []

    fuse = Option(
        "fuse_attention", "fuse-attention" in backend.wants, "Make one op of spelled-out attention."
    )
    has_state = "decoder" in backend.wants or "states" in backend.wants
    rank_options = [_OPEN_RANKS] if "fixed-ranks" in backend.wants else []
    return [
        Pass(ENTRIES["source"], "source", lambda model, _: separate_symbols(model.graph)),
        *of_plugins("source"),
        Pass(ENTRIES["simplified"], "simplified", lambda model, c: simplify(model.graph, c.ops, c.count)),
        *if_wanted(Pass("decoder", "simplified", _make_decoder, options=[_STATEFUL])),
        *if_wanted(Pass("states", "simplified", _make_stateful, options=[_STATEFUL], when=_is_stateful)),
        *([] if has_state else [Pass("expose-states", "simplified", _expose_states)]),
        *if_wanted(Pass("resolve-control-flow", "simplified", resolve_control_flow)),
        Pass("fuse-attention", "simplified", _fuse_attention, options=[fuse]),
        *if_wanted(Pass("tie-weights", "simplified", tie_weights)),
        *if_wanted(Pass("tie-tables", "simplified", functools.partial(tie_weights, only_tables=True))),
        *of_plugins("simplified"),
        Pass("compress-integers", "simplified", _quantize, options=_COMPRESSION, when=_wants_integers),
        # Lowerings rearrange weights, so they come first, but only standard ops show what must be exact.
        Pass("mark-precise", "simplified", _mark_precise, when=lambda options: options["weights"] == "fp16"),
        Pass(ENTRIES["lowered"], "lowered", functools.partial(_lower, backend), options=rank_options),
        Pass("compress-fp16", "lowered", _compress, when=lambda o: o["weights"] == "fp16"),
        *if_wanted(Pass("narrow-weights", "lowered", _narrow, options=[_NARROW], when=_may_narrow)),
        *of_plugins("lowered"),
    ]


def _is_stateful(options: Mapping[str, object]) -> bool:
    return options["stateful"] != _STATEFUL.default


def _make_stateful(model: Model, context: PassContext) -> bool:
    from graphferry.passes._states import make_stateful

    return make_stateful(model, context)


def _make_decoder(model: Model, context: PassContext) -> bool:
    from graphferry.passes._states import make_decoder

    return make_decoder(model, context)


def _expose_states(model: Model, context: PassContext) -> bool:
    if not model.states:
        return False
    from graphferry.passes._states import expose_states

    return expose_states(model, context)


def _fuse_attention(model: Model, context: PassContext) -> bool:
    if context.options["fuse_attention"] and any(node.op_type == "Softmax" for node in model.graph.walk()):
        from graphferry.passes._fusion.attention import fuse_attention

        if fuse_attention(model, context):
            prune(model.graph)
    return False  # The new nodes have their facts, and lowering folds them.


def _wants_integers(options: Mapping[str, Any]) -> bool:
    weights = options["weights"]
    if given := next(filter(options.get, _IDLE.get(weights, ())), None):
        raise UsageError(f"{given} needs weights to be int8 or int4")
    if options["group_size"] < -1 or options["group_size"] == 1:
        raise UsageError(
            f"group_size must be at least 2, or -1 for whole channels, not {options['group_size']}"
        )
    return weights in ("int8", "int4")


def _quantize(model: Model, context: PassContext) -> bool:
    from graphferry.passes._compression.integers import quantize_weights

    return quantize_weights(model, context)


def _may_narrow(options: Mapping[str, Any]) -> bool:
    return bool(options["narrow_weights"]) and not options["weights"]


def _narrow(model: Model, context: PassContext) -> bool:
    from graphferry.passes._compression.exact import narrow_exactly

    return narrow_exactly(model, context)


def _mark_precise(model: Model, context: PassContext) -> bool:
    from graphferry.passes._compression.precision import mark_precise

    mark_precise(model.graph)
    if context.options["keep_float"]:
        from graphferry.passes._compression.formats import mark_kept

        mark_kept(model.graph, context)
    return False


def _lower(backend: Backend, model: Model, context: PassContext) -> None:
    before = _constant_bytes(model) if context.weights else 0
    if backend.lowers:
        needs_ranks = "fixed-ranks" in backend.wants and not context.options["open_ranks"]
        lower(
            model.graph,
            backend.dialect,
            backend.target,
            context,
            open_ranks(model.graph) if needs_ranks else (),
        )
    else:
        prune(model.graph)
    if before and (growth := _constant_bytes(model) / before - 1) > _WIDENED:
        context.warn(
            f"{backend.name!r} cannot store the weights as they were compressed, so they grow by {growth:.0%}"
        )


def _constant_bytes(model: Model) -> int:
    tensors = {node.outputs[0].fact.value for node in model.graph.walk() if node.is_constant}
    return sum(tensor.nbytes for tensor in tensors if tensor)


def _compress(model: Model, context: PassContext) -> bool:
    from graphferry.passes._compression.float16 import compress

    return compress(model.graph, context)
