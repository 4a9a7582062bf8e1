"""The few protobuf messages of TensorFlow's that records hold, declared here so that reading needs no TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_SCHEMA = """
    name: "records.proto" syntax: "proto3"
    message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
    message_type { name: "Features" field { name: "entries" number: 1 label: LABEL_REPEATED type_name: ".Entry" } }
    message_type {
        name: "Entry"
        field { name: "name" number: 1 type: TYPE_STRING }
        field { name: "parts" number: 2 label: LABEL_REPEATED type: TYPE_BYTES }
    }
    message_type {
        name: "Feature"
        oneof_decl { name: "kind" }
        field { name: "bytes_list" number: 1 type_name: ".Bytes" oneof_index: 0 }
        field { name: "float_list" number: 2 type_name: ".Floats" oneof_index: 0 }
        field { name: "int64_list" number: 3 type_name: ".Integers" oneof_index: 0 }
    }
    message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
    message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
    message_type { name: "Integers" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
    message_type {
        name: "Tensor"
        field { name: "dtype" number: 1 type: TYPE_INT32 }
        field { name: "tensor_shape" number: 2 type_name: ".Shape" }
        field { name: "tensor_content" number: 4 type: TYPE_BYTES }
        field { name: "float_val" number: 5 label: LABEL_REPEATED type: TYPE_FLOAT }
    }
    message_type {
        name: "Shape"
        field { name: "dim" number: 2 label: LABEL_REPEATED type_name: ".Side" }
        field { name: "unknown_rank" number: 3 type: TYPE_BOOL }
    }
    message_type { name: "Side" field { name: "size" number: 1 type: TYPE_INT64 } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


ShallowExample = _message("Example")  # Its features stay bytes.
Feature = _message("Feature")
Tensor = _message("Tensor")
FLOAT32 = 1  # As a `Tensor`'s dtype.
