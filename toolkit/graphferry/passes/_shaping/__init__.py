"""The changes that a caller can ask for as a model is loaded."""

from graphferry.graph import Model
from graphferry.opset import OpSet
from graphferry.passes._shaping.arguments import Shaping, wants_preprocessing

__all__ = ["Shaping", "shape_model", "wants_preprocessing"]


def shape_model(model: Model, shaping: Shaping, ops: OpSet) -> None:
    """Apply them to a model fresh from its frontend. Facts are inferred afterwards."""
    if any(value is not None for value in shaping.values()):
        from graphferry.passes._shaping.plan import Plan

        Plan.of(model.graph, shaping).apply(model.graph, ops)
    if wants_preprocessing(shaping):
        from graphferry.passes._preprocessing import preprocess

        preprocess(model, shaping, ops)
    if (labels := shaping.get("labels")) is not None:
        from graphferry.passes._shaping.labels import labels_text

        model.metadata["model_info.labels"] = labels_text(labels)
