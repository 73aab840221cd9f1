"""The table of op versions follows the installed onnx and onnxruntime. Run this file to rewrite it."""

import os
from collections import defaultdict

import onnx

from graphferry.opset import standard_ops
from graphferry_onnx._write.schemas import KINDS, OLDEST, TABLE

HEADER = """\
# Written by `make generated` from ONNX's schemas and onnxruntime's CPU kernels, so writing imports neither.
#
#   op version | inputs | outputs | attributes | types
#
# A port is a type variable, where ? marks an optional port and * a variadic one. An attribute is name:kind,
# where the kind is AttributeProto's number, then =default or ! if required. A variable has a hexadecimal mask
# with a bit for each valid element type, then /mask if onnxruntime runs fewer. A bare version is withdrawn.
"""
MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}
NO_END = 2**31 - 1
NOT_EXPANDED = ("Bernoulli", "Swish")  # In some opsets onnxruntime fails to expand these functions.


def mask(types):
    bits = set()
    for text in types:
        holder, _, element = text.removesuffix(")").partition("(")
        if holder == "tensor":
            bits.add(onnx.TensorProto.DataType.Value(element.upper()))
        elif holder != "sparse_tensor":
            bits.add(KINDS[holder.replace("seq", "sequence")])
    return sum(1 << bit for bit in bits)


def attribute_text(attribute):
    text = f"{attribute.name}:{int(attribute.type)}{'!' * attribute.required}"
    if not attribute.default_value.type:
        return text
    default = onnx.helper.get_attribute_value(attribute.default_value)
    items = default if isinstance(default, list) else [default]
    return f"{text}={','.join(x.decode() if isinstance(x, bytes) else f'{x:.9g}' for x in items)}"


def line(name, schema, kernels):
    if schema.deprecated:
        return f"{name} {schema.since_version}"
    since, valid = (
        schema.since_version,
        {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints},
    )
    sides = []
    for ports in schema.inputs, schema.outputs:
        words = []
        for port in ports:
            variable = port.type_str.removeprefix("tensor(").removesuffix(")")
            valid.setdefault(variable, [port.type_str])
            words.append(variable + MARKS[port.option.name])
        sides.append(" ".join(words))
    spans = [(kernel, *kernel.version_range) for kernel in kernels]
    fitting = [kernel for kernel, start, end in spans if start == since or start < since <= end < NO_END]
    expands = (schema.has_function or schema.has_context_dependent_function) and name not in NOT_EXPANDED
    types = []
    for variable, texts in valid.items():
        runs = mask(t for kernel in fitting for t in kernel.type_constraints.get(variable, texts))
        runs |= runs >> onnx.TensorProto.FLOAT << onnx.TensorProto.FLOAT16 & 1 << onnx.TensorProto.FLOAT16
        runs = mask(texts) & (-1 if expands and not fitting else runs)
        types.append(f"{variable}={mask(texts):x}" + f"/{runs:x}" * (runs != mask(texts)))
    attributes = " ".join(attribute_text(attribute) for _, attribute in sorted(schema.attributes.items()))
    return " | ".join([f"{name} {since}", *sides, attributes, " ".join(types)])


def table():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels, schemas = defaultdict(list), defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[f"{kernel.domain}.{kernel.op_name}".lstrip(".")].append(kernel)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        schemas[f"{schema.domain}.{schema.name}".lstrip(".")].append(schema)
    lines = []
    for name in sorted({*standard_ops(), "Scatter", "Upsample"} - {"Constant"}):
        versions = schemas[name]
        first = 0 if "." in name else max(0, sum(s.since_version <= OLDEST for s in versions) - 1)
        lines += [line(name, schema, kernels[name]) for schema in versions[first:]]
    return HEADER + "\n".join(lines) + "\n"


def test_the_table_is_current():
    assert TABLE.read_text() == table(), "run `make generated`"


if __name__ == "__main__":
    TABLE.write_text(table())
