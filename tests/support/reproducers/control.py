import numpy as np

from support import parse
from support.reproducers import case

STEP = "body = step (int64 i, bool on, {inputs}) => (on, {outputs}) {{ {nodes} }}"


def loop(inputs, outputs, nodes=""):
    return f"Loop <{STEP.format(inputs=inputs, outputs=outputs, nodes=nodes)}>"


def with_outputs(names, model, feed, expected):
    """A case with further outputs."""
    model.graph.output.extend(parse(f"g () => ({names}) {{ }}").graph.output)
    return model, feed, expected


def freed_result():
    branches = "then_branch = a () => (p) { p = Abs (x) }, else_branch = b () => (q) { q = Neg (x) }"
    nodes = f"y = If <{branches}> (c)  r = Relu (k)  z = Concat <axis = 1> (r, k)"
    x = np.arange(8).reshape(2, 4) - 3
    return with_outputs("z", *case("int64[n,4] x, float[m,4] k, bool c", nodes, x=x, k=(50, 4), c=True))


def unchanged_state():
    op = loop("float[3] s", "same, row", "same = Identity (s)  row = Neg (s)")
    nodes = f"a = Abs (x)  y, z = {op} (n, yes, a)"
    return with_outputs("a, z", *case("float[3] x", nodes, x=(3,), n=2, yes=True))


def growing_state():
    nodes = "longer = Concat <axis = 0> (seen, x)  all = ReduceSum (longer)  next = Add (s, all)"
    op = loop("float[] seen, float[3] s", "longer, next", nodes)
    return case("float[3] x", f"last, y = {op} (n, yes, x, x)", x=(3,), n=3, yes=True)


def placeholder():
    branches = "then_branch = a () => (p) { p = Concat <axis = 0> (s, x) }, "
    branches += "else_branch = b () => (q) { q = Neg (x) }"
    op = loop("float[] s", "next", f"late = Greater (i, zero)  next = If <{branches}> (late)")
    return case("float[2,3] x", f"y = {op} (n, yes, first)", x=(2, 3), first=(1, 1), n=3, zero=0, yes=True)


def constant_rows():
    nodes = "next = Exp (s)  more = Less (i, one)  row = AveragePool <kernel_shape = [2]> (s)"
    step = f"body = step (int64 i, bool on, float[1,1,3] s) => (more, next, row) {{ {nodes} }}"
    nodes = f"last, y = Loop <{step}> (n, yes, w)"
    return case("float[3] x", nodes, x=(3,), w=(1, 1, 3), n=5, one=1, yes=True)


def early_break():
    nodes = "next = Add (s, s)  more = Less (i, two)  row = Neg (s)"
    step = f"body = step (int64 i, bool on, float[65536] s) => (more, next, row) {{ {nodes} }}"
    nodes = f"last, y = Loop <{step}> (n, yes, x)"
    return case("float[65536] x", nodes, x=(65536,), n=2**31 - 2, two=2, yes=True)


CASES = {
    "if-result-freed": freed_result,
    "loop-state-overwritten": lambda: case(
        "float[3] x, float[3] k",
        f"y, z = {loop('float[3] a, float[3] b', 'c, d', 'c = Add (a, b)  d = Identity (a)')} (n, yes, x, k)",
        x=(3,),
        k=np.float32([1, 2, 3]),
        n=3,
        yes=True,
    ),
    "loop-state-renamed": unchanged_state,
    "loop-state-dropped": lambda: case(
        "float[3] x, float[3] k, int64 n",
        f"y = {loop('float[3] s', 'next', 'next = Exp (k)')} (n, yes, x)",
        x=(3,),
        k=(3,),
        n=0,
        yes=True,
    ),
    "loop-state-keeps-first-shape": growing_state,
    "loop-operand-overwritten": lambda: case(
        "float[2,3] x, float[2,3] k",
        f"y = {loop('float[2,3] s', 'next', 'p = Softmax (k)  next = Add (s, p)')} (n, yes, x)",
        x=(2, 3),
        k=(2, 3),
        n=3,
        yes=True,
    ),
    "constant-of-free-size": constant_rows,
    "idle-branch-checked": placeholder,
    "idle-loop-repeats-rows": lambda: case(
        "float[m] x, int64 n",
        f"last, y = {loop('float[m] s', 'next, row', 'next = Exp (s)  row = Neg (s)')} (n, yes, x)",
        [np.zeros((0, 3), np.float32)],
        x=(3,),
        n=0,
        yes=True,
    ),
    "loop-reserves-all-rows": early_break,
}
