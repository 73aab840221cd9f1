import json

import numpy as np
import pytest
from onnx import helper, numpy_helper

import graphferry
from support import TOOLKIT, check, check_op, core, make_model, noise
from support.routes import one_layer

ML = "ai.onnx.ml"
X = noise(40, 5)
HOLES = np.where(noise(40, 5, seed=1) > 1, np.nan, X.round(1))
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def floats(count, seed=0):
    return noise(count, seed=seed).tolist()


def model_of(op, x, version=1, **attributes):
    model = one_layer(f"{ML}.{op}", x, free=(0,), outputs=1 + op.endswith("Classifier"), **attributes)
    model.opset_import[1].version = version
    return model


def check_model(op, x=X, version=1, **attributes):
    check(model_of(op, x, version, **attributes), {"x": x}, atol=1e-4)


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("Scaler", X, {"offset": floats(5), "scale": floats(5, 1)}),
        ("Scaler", np.arange(6).reshape(2, 3), {"offset": [0.5], "scale": [3.0]}),
        *(("Normalizer", X * (X[:, :1] > 0), {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", X, {"threshold": 0.3}),
        ("Imputer", HOLES, {"imputed_value_floats": floats(5), "replaced_value_float": np.nan}),
        ("Imputer", np.arange(6).reshape(2, 3), {"imputed_value_int64s": [9], "replaced_value_int64": 4}),
        ("OneHotEncoder", np.array([[3, 7], [1, 4]]), {"cats_int64s": [4, 3, 1]}),
        ("CategoryMapper", np.array([3, 7, 1]), {"cats_int64s": [1, 3], "cats_strings": ["one", "three"]}),
    ],
)
def test_features(op, x, attributes):
    check_model(op, x, **attributes)


def test_label_encoder():
    check_model("LabelEncoder", np.array([3, 7, 1]), 2, keys_int64s=[1, 3], values_floats=[0.5, 2.0])
    x = np.float32([np.nan, 2, 1])
    check_model("LabelEncoder", x, 4, keys_floats=[1.0, np.nan], values_int64s=[5, 6], default_int64=9)


@pytest.mark.parametrize("x", [X, X[0]])
def test_picking_and_joining_features(x):
    check_op(f"{ML}.ArrayFeatureExtractor", x, np.array([[4, 0], [1, 1]]))
    check_op(f"{ML}.FeatureVectorizer", x, x, inputdimensions=[3, 7])


@pytest.mark.parametrize("post_transform", TRANSFORMS)
def test_linear_models(post_transform):
    weights = {"coefficients": floats(15), "intercepts": floats(3), "post_transform": post_transform}
    check_model("LinearRegressor", targets=3, **weights)
    check_model("LinearClassifier", classlabels_ints=[7, 2, 9], **weights)


@pytest.mark.parametrize("post_transform", ["NONE", "LOGISTIC"])
def test_one_score_for_two_named_classes(post_transform):
    weights = {"coefficients": floats(5), "intercepts": [0.1], "post_transform": post_transform}
    check_model("LinearClassifier", classlabels_strings=["no", "yes"], **weights)


def test_probit():
    x = np.float32([[0.01], [0.3], [0.5], [0.9]])
    check_model("LinearRegressor", x, coefficients=[1.0], intercepts=[0.0], post_transform="PROBIT")


@pytest.mark.parametrize("kernel_type", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel_type, one_class):
    kernel = {"kernel_type": kernel_type, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": floats(30)}
    check_model(
        "SVMRegressor", n_supports=6, coefficients=floats(6), rho=[0.1], one_class=one_class, **kernel
    )


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("counts", [[2, 4], [1, 2, 1, 2]])
def test_svm_classifier(counts, probabilities):
    pairs = len(counts) * (len(counts) - 1) // 2
    check_model(
        "SVMClassifier",
        classlabels_ints=[5, 3, 8, 1][: len(counts)],
        vectors_per_class=counts,
        support_vectors=floats(30),
        coefficients=floats(6 * (len(counts) - 1)),
        rho=[value / 9 for value in floats(pairs)],
        kernel_type="RBF",
        kernel_params=[0.2, 0.0, 0.0],
        **({"prob_a": floats(pairs, 1), "prob_b": floats(pairs, 2)} if probabilities else {}),
    )


def forest(kind, trees, depth, targets, *, modes=MODES, positive=False, growth=0.8):
    """The attributes of random trees. With no growth, each is a chain."""
    random, nodes, votes = np.random.default_rng(depth), [], []

    def grow(tree, numbers, level):
        number = next(numbers)
        row = [tree, number, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if level == 0:
            weights = random.random(targets) if positive else random.standard_normal(targets)
            votes.extend([tree, number, k, weight / trees] for k, weight in enumerate(weights))
        else:
            test = [random.choice(modes), random.integers(5), round(random.normal(), 1), random.integers(2)]
            lower = [level - 1, (level - 1) * (random.random() < growth)]
            row[2:] = *test, *(grow(tree, numbers, below) for below in lower)
        return number

    for tree in range(trees):
        grow(tree, iter(range(10**6)), depth if tree != 1 else 0)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    found = {
        f"nodes_{name}": column for name, column in zip(names.split(), zip(*nodes, strict=True), strict=True)
    }
    names = ["treeids", "nodeids", "ids", "weights"]
    return found | {
        f"{kind}_{name}": column for name, column in zip(names, zip(*votes, strict=True), strict=True)
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(aggregate):
    trees = forest("target", 6, 4, 2) | {"base_values": [0.5, -1.0]}
    check_model("TreeEnsembleRegressor", HOLES, n_targets=2, aggregate_function=aggregate, **trees)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_forest_of_a_realistic_size(mode):
    trees = forest("class", 100, 8, 3, modes=[mode])
    check_model(
        "TreeEnsembleClassifier", HOLES, classlabels_strings=list("abc"), post_transform="SOFTMAX", **trees
    )


def test_a_very_deep_tree():
    trees = forest("target", 3, 60, 1, modes=["BRANCH_NEQ"], growth=0)
    check_model("TreeEnsembleRegressor", HOLES, n_targets=1, **trees)


@pytest.mark.parametrize(
    ("positive", "post_transform"), [(True, "NONE"), (False, "NONE"), (False, "LOGISTIC")]
)
def test_binary_tree_classifier(positive, post_transform):
    trees = forest("class", 5, 3, 1, positive=positive) | {"base_values": [0.02]}
    check_model(
        "TreeEnsembleClassifier", HOLES, classlabels_int64s=[4, 2], post_transform=post_transform, **trees
    )


def stump(mode, split, dtype=np.float32, **attributes):
    """A TreeEnsemble of one branch, which scores 1 if it holds and 2 if not."""
    tensors = {"nodes_modes": np.uint8([mode]), "nodes_splits": dtype([split]), "leaf_weights": dtype([1, 2])}
    lists = {"tree_roots": [0], "nodes_featureids": [0], "nodes_truenodeids": [0], "nodes_falsenodeids": [1]}
    lists |= {"nodes_trueleafs": [1], "nodes_falseleafs": [1], "leaf_targetids": [0, 0], "n_targets": 1}
    return lists | {name: numpy_helper.from_array(a) for name, a in (tensors | attributes).items()}


def test_membership_of_a_set():
    x = np.float32([*range(12), np.nan])[:, None]
    check_model("TreeEnsemble", x, 5, **stump(6, 0, membership_values=np.float32([9, 2, 3, 7, 0, np.nan])))


@pytest.mark.parametrize(("split", "expected"), [(0.1, 2), (0.7, 1)])
def test_a_threshold_that_float32_cannot_hold(split, expected):
    x, trees = np.float32([[split]]), forest("target", 1, 1, 1, modes=["BRANCH_LEQ"])
    del trees["nodes_values"]
    trees |= {"nodes_featureids": [0] * 3, "target_weights": [1.0, 2.0]}
    values = numpy_helper.from_array(np.array([split, 0, 0]))
    model = model_of("TreeEnsembleRegressor", x, 3, n_targets=1, nodes_values_as_tensor=values, **trees)
    check(model, {"x": x}, expected=[np.float32([[expected]])])


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "does not exist"),
        ({"nodes_featureids": [5, 0, 0]}, "not among the 5"),
        ({"n_targets": 2**31}, "too large"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 3]}, "not among the 1"),
    ],
)
def test_broken_trees_are_named(tmp_path, damage, reason):
    model = model_of("TreeEnsembleRegressor", X, **forest("target", 1, 1, 1) | {"n_targets": 1} | damage)
    with pytest.raises(graphferry.GraphferryError, match=reason):
        TOOLKIT.convert(model, tmp_path / "model.xml")


@pytest.mark.parametrize("labels", [{"classlabels_int64s": range(5)}, {"classlabels_strings": list("abcdé")}])
def test_zip_map_gives_the_scores_and_keeps_the_labels(tmp_path, labels):
    model = make_model([helper.make_node("ZipMap", ["x"], ["y"], domain=ML, **labels)], {"x": X}, ["y"])
    check(model, {"x": X}, expected=[X])
    (warning,) = TOOLKIT.convert(model, tmp_path / "model.xml").warnings
    assert "class_labels" in warning
    kept = core().read_model(tmp_path / "model.xml").get_rt_info(["framework", "class_labels"]).astype(str)
    assert json.loads(kept) == {"y": list(*labels.values())}


def test_the_advice_on_a_map_as_input_works(tmp_path):
    model = model_of("DictVectorizer", X, string_vocabulary=list("abcde"))
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(8, helper.make_tensor_type_proto(1, [])))
    model.graph.node.append(helper.make_node("Neg", ["out0"], ["y"]))
    model.graph.output[0].name = "y"
    with pytest.raises(graphferry.GraphferryError, match="--input '") as caught:
        TOOLKIT.convert(model, tmp_path / "model.xml")
    check(model, {"out0": X}, expected=[-X], inputs=str(caught.value).split("--input '")[1].split("'")[0])


@pytest.mark.parametrize("targets", [1, 2])
def test_a_leaf_that_is_listed_twice(targets):
    trees = forest("target", 3, 2, 2)
    check_model(
        "TreeEnsembleRegressor",
        X,
        n_targets=targets,
        **trees | {"target_ids": [0] * len(trees["target_ids"])},
    )


def test_trees_that_each_score_one_class():
    trees = forest("class", 9, 5, 1, growth=0.5)
    trees["class_ids"] = [tree % 3 for tree in trees["class_treeids"]]
    check_model("TreeEnsembleClassifier", HOLES, classlabels_int64s=[4, 2, 7], **trees)


def test_infinite_features_and_thresholds():
    trees = forest("target", 12, 3, 1)
    extremes = np.float32([np.inf, -np.inf, 0, 3.4028235e38, np.nan])
    trees["nodes_values"] = np.resize(extremes[:4], len(trees["nodes_values"])).tolist()
    check_model(
        "TreeEnsembleRegressor", np.random.default_rng(0).choice(extremes, (60, 5)), n_targets=1, **trees
    )
