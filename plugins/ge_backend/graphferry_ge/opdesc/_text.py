"""GE's text dumps, which are a ModelDef in protobuf's text format."""

import functools
from typing import Any

from google.protobuf import descriptor_pool, message_factory, text_format

from graphferry.errors import InvalidModelError
from graphferry.formats import protobuf_schema
from graphferry_ge.opdesc._descs import DATA_TYPES

_LIST_KINDS = "NONE STRING INT FLOAT BOOL BYTES TENSOR_DESC TENSOR GRAPH NAMED_ATTRS DATA_TYPE".split()
_ENUMS = {
    "DataType": {"DT_UNDEFINED": 0} | {name: number for number, _, name in DATA_TYPES.values()},
    "ListKind": {f"VT_LIST_{kind}": number for number, kind in enumerate(_LIST_KINDS)},
}
_MESSAGES = {
    "ModelDef": "1 name string, 2 version uint32, 3 custom_version string, 7 graph GraphDef*, 11 attr Entry*",
    "GraphDef": "1 name string, 4 input string*, 5 output string*, 6 op OpDef*, 11 attr Entry*",
    "OpDef": "1 name string, 2 type string, 5 input string*, 10 attr Entry*, 21 id int64, "
    "33 input_desc Descriptor*, 34 output_desc Descriptor*, 35 subgraph_name string*",
    "Descriptor": "1 name string, 2 dtype DataType, 3 shape Shape, 4 layout string, 5 attr Entry*",
    "Shape": "1 dim int64*",
    "TensorDef": "1 desc Descriptor, 2 data bytes",
    "NamedAttrs": "1 name string, 2 attr Entry*",
    "Entry": "1 key string, 2 value AttrDef",
    "AttrDef": "1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 7 bt bytes, 10 func NamedAttrs, "
    "11 td Descriptor, 12 t TensorDef, 14 list_list_int IntRows, 15 dt int64, "
    "16 list_list_float FloatRows",
    "List": "2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 7 bt bytes*, 8 td Descriptor*, "
    "9 t TensorDef*, 11 na NamedAttrs*, 12 dt int64*, 20 val_type ListKind",
    "IntRows": "1 list_list_i IntRow*",
    "IntRow": "1 list_i int64*",
    "FloatRows": "1 list_list_f FloatRow*",
    "FloatRow": "1 list_f float*",
}


def to_text(data: bytes) -> bytes:
    return text_format.MessageToString(_model_class().FromString(data), as_utf8=False).encode()


def from_text(text: bytes) -> bytes:
    """The binary form. Fields that only GE's compiler fills are skipped."""
    try:
        data: bytes = text_format.Parse(text, _model_class()(), allow_unknown_field=True).SerializeToString()
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InvalidModelError(f"the text dump cannot be read: {error!s:.200}") from error
    return data


@functools.cache
def _model_class() -> Any:
    file = descriptor_pool.DescriptorPool().AddSerializedFile(protobuf_schema(_MESSAGES, _ENUMS))
    return message_factory.GetMessageClass(file.message_types_by_name["ModelDef"])
