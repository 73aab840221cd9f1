"""The parts of ONNX's protobuf schema that are read, in a descriptor pool of their own.

Importing `onnx` for its schema would double the start-up time. Declaring it here also lets a node keep
its attributes as bytes, so that equal ones are decoded once, and gives a tensor the extra fields in
which the record walker notes where its payload lies.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory

from graphferry.formats import protobuf_schema

PAYLOAD_FIELDS = 536_870_001, 536_870_002, 536_870_003
VARINT_FIELDS = 5, 7, 11
"""A tensor's int32_data, int64_data and uint64_data."""

_MESSAGES = {
    "Model": "1 ir_version int64, 7 graph Graph, 8 opset_import Opset*, 14 metadata_props Entry*, "
    "25 functions Function*",
    "Opset": "1 domain string, 2 version int64",
    "Entry": "1 key string, 2 value string",
    "Graph": "1 node Node*, 2 name string, 5 initializer Tensor*, 11 input ValueInfo*, 12 output ValueInfo*, "
    "13 value_info bytes*, 15 sparse_initializer Sparse*",
    "Function": "1 name string, 4 input string*, 5 output string*, 7 node Node*, 9 opset_import Opset*, "
    "10 domain string, 11 attribute_proto Attribute*, 13 overload string",
    "Node": "1 input string*, 2 output string*, 3 name string, 4 op_type string, 5 attribute bytes*, "
    "7 domain string, 8 overload string",
    "Attribute": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, "
    "8 ints int64*, 9 strings bytes*, 10 tensors Tensor*, 14 tp Type, 20 type int32, "
    "21 ref_attr_name string, 22 sparse_tensor Sparse",
    "Tensor": "1 dims int64*, 2 data_type int32, 3 segment bytes, 4 float_data float*, 5 int32_data int32*, "
    "6 string_data bytes*, 7 int64_data int64*, 8 name string, 9 raw_data bytes, 10 double_data double*, "
    "11 uint64_data uint64*, 13 external_data Entry*, 14 data_location int32, "
    + "{} payload_offset uint64, {} payload_size uint64, {} payload_field int32".format(*PAYLOAD_FIELDS),
    "Sparse": "1 values Tensor, 2 indices Tensor, 3 dims int64*",
    "ValueInfo": "1 name string, 2 type Type",
    "Type": "1 tensor_type TensorType, 4 sequence_type Holder, 5 map_type bytes, "
    "8 sparse_tensor_type TensorType, 9 optional_type Holder",
    "Holder": "1 elem_type Type",
    "TensorType": "1 elem_type int32, 2 shape Shape",
    "Shape": "1 dim Dim*",
    "Dim": "1 dim_value int64, 2 dim_param string",
}


_FILE = descriptor_pool.DescriptorPool().AddSerializedFile(protobuf_schema(_MESSAGES))
MESSAGES: dict[str, Any] = {
    name: message_factory.GetMessageClass(message) for name, message in _FILE.message_types_by_name.items()
}
