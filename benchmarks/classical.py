"""Train classical models, convert them, and print their latency on OpenVINO beside that on onnxruntime.

It needs skl2onnx, onnxmltools, lightgbm, xgboost and catboost. Both runtimes get one thread.
"""

import os
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import openvino
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, neighbors, svm, tree

import graphferry

RANDOM = np.random.default_rng(0)
TRAINING, SAMPLES = RANDOM.standard_normal((2, 1000, 20), np.float32)
CLASSES = np.digitize(
    TRAINING[:, 0] * TRAINING[:, 1] + TRAINING[:, 2] + RANDOM.normal(0, 0.3, 1000), [-0.5, 0.5]
)


def models(folder: Path) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Classifiers of three classes, with each library's defaults but for the number of CatBoost's trees."""
    for estimator in (
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(random_state=0),
        svm.SVC(probability=True, random_state=0),
        neighbors.KNeighborsClassifier(),
    ):
        options = {"optim": "cdist"} if isinstance(estimator, neighbors.KNeighborsClassifier) else None
        yield (
            type(estimator).__name__,
            skl2onnx.to_onnx(estimator.fit(TRAINING, CLASSES), SAMPLES, options=options),
        )
    types = [("X", FloatTensorType([None, 20]))]
    boosted = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(TRAINING, CLASSES)
    yield "LGBMClassifier", onnxmltools.convert_lightgbm(boosted, initial_types=types)
    boosted = xgboost.XGBClassifier(n_jobs=1).fit(TRAINING, CLASSES)
    yield "XGBClassifier", onnxmltools.convert_xgboost(boosted, initial_types=types)
    boosted = catboost.CatBoostClassifier(100, verbose=0, thread_count=1, allow_writing_files=False)
    boosted.fit(TRAINING, CLASSES).save_model(str(folder / "cat.onnx"), format="onnx")
    yield "CatBoostClassifier", onnx.load(folder / "cat.onnx")


def session_without_maps(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A session that returns tensors, so that building Python's dictionaries is not timed."""
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    for output in model.graph.output:
        output.ClearField("type")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def milliseconds(run: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(run, number=1, repeat=20))


def main(folder: Path) -> None:
    print("| model | 1,000 rows: IR | onnxruntime | one row: IR | onnxruntime |")
    for name, model in models(folder):
        graphferry.convert(model, folder / "m.xml")
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.compile_model(folder / "m.xml", "CPU", settings)
        runs = compiled, partial(session_without_maps(model).run, None)
        feeds = ({model.graph.input[0].name: rows} for rows in (SAMPLES, SAMPLES[:1]))
        times = (milliseconds(partial(run, feed)) for feed in feeds for run in runs)
        print(f"| {name} |", *(f"{time:.2f} |" for time in times))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
