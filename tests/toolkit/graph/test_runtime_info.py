import pytest

from graphferry.graph import (
    FUSED_NAMES,
    Fact,
    FusedNames,
    Graph,
    Node,
    RuntimeAttribute,
    Tensor,
    constant_node,
    copy_runtime_info,
    replace_output_update_name,
    source_names,
)


class Copyable(RuntimeAttribute):
    pass


class NotCopyable(RuntimeAttribute):
    def is_copyable(self, target):
        return False


class Mergeable(RuntimeAttribute):
    def merge(self, sources):
        return Mergeable()


KINDS = {"C": Copyable, "N": NotCopyable, "M": Mergeable}


def node(keys, *inputs, name=""):
    made = Node("Relu", inputs, name=name)
    made.rt_info.update({key: KINDS[key]() for key in keys})
    return made


def keys(*holders):
    return ["".join(sorted(holder.rt_info)) for holder in holders]


def chain(*infos):
    graph = Graph()
    value, nodes = graph.add_input("x", Fact()), []
    for name, info in zip("abcd", infos, strict=False):
        nodes.append(graph.insert(node(info, value, name=name)))
        value = nodes[-1].outputs[0]
        value.names = (f"{name}_out",)
    graph.set_outputs([value])
    return graph, nodes


def test_node_to_node_keeps_the_targets_own_entries():
    a, b = node("C"), node("N")
    copy_runtime_info(a, b)
    assert keys(a, b) == ["C", "CN"]
    copy_runtime_info(b, b)
    assert keys(a, b) == ["C", "CN"]


def test_node_to_node_skips_what_is_not_copyable():
    a, b = node("CN"), node("")
    copy_runtime_info(a, b)
    assert keys(a, b) == ["CN", "C"]


def test_node_to_nodes():
    a, b, c = node("C"), node("N"), node("N")
    copy_runtime_info(a, [b, c])
    assert keys(a, b, c) == ["C", "CN", "CN"]


def test_nodes_to_node_drops_a_repeated_key_with_no_merge():
    a, b, c = node("CN"), node("CN"), node("")
    b.rt_info["C"] = a.rt_info["C"]
    copy_runtime_info([a, b], c)
    assert keys(c) == [""]


def test_nodes_to_node_merges():
    a, b, c = node("M"), node("M"), node("N")
    copy_runtime_info([a, b], c)
    assert keys(c) == ["MN"]
    assert c.rt_info["M"] not in (a.rt_info["M"], b.rt_info["M"])


def test_nodes_to_one_of_themselves():
    a, b = node("C"), node("N")
    copy_runtime_info([a, b], b)
    assert keys(b) == ["CN"]


def test_bypassing_copies_both_nodes_onto_the_survivor():
    _, (_, b, c, d) = chain("", "MN", "MCN", "")
    own = b.rt_info["N"]
    assert replace_output_update_name(c.outputs[0], b.outputs[0])
    assert keys(b) == ["CMN"]
    assert b.rt_info["N"] is own
    assert d.inputs == b.outputs
    assert (b.name, b.outputs[0].names) == ("b", ("b_out", "c_out"))


def test_bypassing_an_output_moves_the_name():
    graph, (a, b) = chain("", "")
    b.outputs[0].rt_info["layout"] = "NC"
    assert replace_output_update_name(b.outputs[0], a.outputs[0])
    assert (a.name, graph.outputs, graph.output_names) == ("b", a.outputs, ["b_out"])
    assert a.outputs[0].rt_info == {"layout": "NC"}


@pytest.mark.parametrize("obstacle", ["input", "output", "several outputs"])
def test_bypassing_an_output_can_be_refused(obstacle):
    graph, (a, b) = chain("", "C")
    new = graph.inputs[0] if obstacle == "input" else a.outputs[0]
    if obstacle == "output":
        graph.set_outputs([*graph.outputs, new])
    if obstacle == "several outputs":
        new = graph.insert(Node("Split", graph.inputs, outputs=2), a).outputs[0]
    assert not replace_output_update_name(b.outputs[0], new)
    assert (graph.outputs[0], a.name, keys(a)) == (b.outputs[0], "a", [""])


def test_plain_values_are_copied_but_opset_is_not():
    a, b = node(""), node("")
    a.rt_info.update(note="hello", opset="opset1")
    copy_runtime_info(a, b)
    assert b.rt_info == {"note": "hello"}


def test_bare_constants_that_feed_a_target_are_targets():
    bare, noted = constant_node(Tensor.of(1)), constant_node(Tensor.of(2))
    noted.rt_info["note"] = "mine"
    copy_runtime_info(node("C"), node("", *bare.outputs, *noted.outputs))
    assert keys(bare, noted) == ["C", "note"]


def test_fused_names_merge_by_union_along_a_long_chain():
    survivor = node("")
    for k in [*range(5000), 0]:
        other = node("")
        other.rt_info[FUSED_NAMES] = FusedNames(f"n{k}")
        copy_runtime_info([survivor, other], survivor)
    assert source_names(survivor) == [f"n{k}" for k in range(5000)]
