"""Puts the preparation of images into the model, so that it takes frames as a camera gives them."""

from graphferry.graph import Model
from graphferry.opset import OpSet, infer_facts
from graphferry.passes._preprocessing.insertion import insert_steps
from graphferry.passes._preprocessing.planning import plan_steps
from graphferry.passes._preprocessing.steps import Steps
from graphferry.passes._prune import prune
from graphferry.passes._shaping.arguments import Shaping


def preprocess(model: Model, shaping: Shaping, ops: OpSet, *, fold: bool = True) -> dict[str, Steps]:
    """Add the steps that are asked for, and note them in the metadata. Returns them for each input."""
    graph = model.graph
    prune(graph)
    infer_facts(graph, ops)
    plans = plan_steps(graph, shaping)
    for value in list(graph.inputs):
        if steps := plans.get(name := value.name):
            insert_steps(value, steps, ops, fold=fold)
            model.metadata.update(steps.metadata(name))
    return plans
