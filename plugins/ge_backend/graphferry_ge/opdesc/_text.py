"""GE's text dumps, which are a ModelDef in protobuf's text format."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from graphferry.errors import InvalidModelError
from graphferry_ge.opdesc._descs import DATA_TYPES

_LIST_KINDS = "NONE STRING INT FLOAT BOOL BYTES TENSOR_DESC TENSOR GRAPH NAMED_ATTRS DATA_TYPE".split()
_ENUMS = {
    "DataType": {"DT_UNDEFINED": 0} | {name: number for number, _, name in DATA_TYPES.values()},
    "ListKind": {f"VT_LIST_{kind}": number for number, kind in enumerate(_LIST_KINDS)},
}
_MESSAGES = {
    "ModelDef": "name=1:string version=2:uint32 custom_version=3:string graph=7:GraphDef* attr=11:Entry*",
    "GraphDef": "name=1:string input=4:string* output=5:string* op=6:OpDef* attr=11:Entry*",
    "OpDef": "name=1:string type=2:string input=5:string* attr=10:Entry* id=21:int64 "
    "input_desc=33:Descriptor* output_desc=34:Descriptor* subgraph_name=35:string*",
    "Descriptor": "name=1:string dtype=2:DataType shape=3:Shape layout=4:string attr=5:Entry*",
    "Shape": "dim=1:int64*",
    "TensorDef": "desc=1:Descriptor data=2:bytes",
    "NamedAttrs": "name=1:string attr=2:Entry*",
    "Entry": "key=1:string value=2:AttrDef",
    "AttrDef": "list=1:List s=2:bytes i=3:int64 f=4:float b=5:bool bt=7:bytes func=10:NamedAttrs "
    "td=11:Descriptor t=12:TensorDef list_list_int=14:IntRows dt=15:int64 list_list_float=16:FloatRows",
    "List": "s=2:bytes* i=3:int64* f=4:float* b=5:bool* bt=7:bytes* td=8:Descriptor* t=9:TensorDef* "
    "na=11:NamedAttrs* dt=12:int64* val_type=20:ListKind",
    "IntRows": "list_list_i=1:IntRow*",
    "IntRow": "list_i=1:int64*",
    "FloatRows": "list_list_f=1:FloatRow*",
    "FloatRow": "list_f=1:float*",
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
    file = descriptor_pb2.FileDescriptorProto(name="ge_dump.proto")
    for name, members in _ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": k, "number": v} for k, v in members.items()])
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=list(map(_field, fields.split())))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelDef"))


def _field(text: str) -> Any:
    name, number, kind = text.rstrip("*").replace("=", ":").split(":")
    field = {
        "name": name,
        "number": int(number),
        "label": f"LABEL_{'REPEATED' if '*' in text else 'OPTIONAL'}",
    }
    if kind.islower():
        return field | {"type": f"TYPE_{kind.upper()}"}
    return field | {"type": "TYPE_ENUM" if kind in _ENUMS else "TYPE_MESSAGE", "type_name": f".{kind}"}
