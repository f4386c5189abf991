"""Protobuf messages for the part of Caffe's files that an SSD uses.

The text parser refuses any field that is not listed here, by name and line.
"""

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is `name:type`, then `*` if it repeats, `=default`, and `#number` where binary files need it.
_MESSAGES = {
    "Net": "name:string input:string* input_shape:Shape* input_dim:int32* layer:Layer* "
    "force_backward:bool debug_info:bool state:Rule",
    "Layer": "name:string type:string bottom:string* top:string* include:Rule* exclude:Rule* "
    "phase:Phase param:Training* loss_weight:float* propagate_down:bool* "
    "batch_norm_param:BatchNorm concat_param:Concat convolution_param:Convolution "
    "detection_output_param:DetectionOutput dropout_param:Dropout eltwise_param:Eltwise "
    "flatten_param:Flatten input_param:Input norm_param:Normalize permute_param:Permute "
    "pooling_param:Pooling power_param:Power prelu_param:PReLU prior_box_param:PriorBox relu_param:ReLU "
    "reshape_param:Reshape scale_param:Scale sigmoid_param:Sigmoid softmax_param:Softmax",
    "Shape": "dim:int64*#1",
    "Rule": "phase:Phase",
    "BatchNorm": "use_global_stats:bool=true eps:float=1e-5 moving_average_fraction:float",
    "Concat": "axis:int32=1",
    "Convolution": "num_output:uint32 bias_term:bool=true group:uint32=1 dilation:uint32* "
    "kernel_size:uint32* kernel_h:uint32 kernel_w:uint32 stride:uint32* stride_h:uint32 stride_w:uint32 "
    "pad:uint32* pad_h:uint32 pad_w:uint32 axis:int32=1 "
    "weight_filler:Filler bias_filler:Filler engine:Engine force_nd_im2col:bool",
    "DetectionOutput": "num_classes:uint32 share_location:bool=true background_label_id:int32 nms_param:Nms "
    "code_type:CodeType variance_encoded_in_target:bool keep_top_k:int32=-1 clip:bool "
    "confidence_threshold:float save_output_param:SaveOutput visualize:bool visualize_threshold:float "
    "save_file:string",
    "Nms": "nms_threshold:float=0.3 top_k:int32=-1 eta:float=1",
    "Dropout": "dropout_ratio:float",
    "Eltwise": "operation:Operation=SUM coeff:float* stable_prod_grad:bool",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Input": "shape:Shape*",
    "Normalize": "across_spatial:bool=true channel_shared:bool=true eps:float=1e-10 scale_filler:Filler",
    "Permute": "order:uint32*",
    "Pooling": "pool:Pool global_pooling:bool round_mode:RoundMode ceil_mode:bool=true "
    "kernel_size:uint32* kernel_h:uint32 kernel_w:uint32 stride:uint32* stride_h:uint32 stride_w:uint32 "
    "pad:uint32* pad_h:uint32 pad_w:uint32 engine:Engine",
    "Power": "power:float=1 scale:float=1 shift:float",
    "PReLU": "channel_shared:bool filler:Filler",
    "PriorBox": "min_size:float* max_size:float* aspect_ratio:float* flip:bool=true clip:bool "
    "variance:float* img_size:uint32 img_h:uint32 img_w:uint32 step:float step_h:float step_w:float "
    "offset:float=0.5",
    "ReLU": "negative_slope:float engine:Engine",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Scale": "axis:int32=1 num_axes:int32=1 bias_term:bool filler:Filler bias_filler:Filler",
    "Sigmoid": "engine:Engine",
    "Softmax": "axis:int32=1 engine:Engine",
    # Accepted, and of no effect on the result.
    "Training": "name:string lr_mult:float decay_mult:float share_mode:ShareMode",
    "Filler": "type:string value:float min:float max:float mean:float std:float sparse:int32 "
    "variance_norm:VarianceNorm",
    "SaveOutput": "output_directory:string output_name_prefix:string output_format:string "
    "label_map_file:string name_size_file:string num_test_image:uint32",
    # The caffemodel. Packed numbers are declared as bytes, which NumPy reads without a conversion.
    "Weights": "layer:LayerWeights*#100",
    "LayerWeights": "name:bytes#1 blobs:Blob*#7",
    "Blob": "data:bytes*#5 shape:Shape#7 double_data:bytes*#8 raw_data_type:int32#10 raw_data:bytes*#12",
}
# The first value is the default.
_ENUMS = {
    "Phase": "TRAIN TEST",
    "Engine": "DEFAULT CAFFE CUDNN",
    "CodeType": "CORNER CENTER_SIZE CORNER_SIZE",
    "Operation": "PROD SUM MAX",
    "Pool": "MAX AVE STOCHASTIC",
    "RoundMode": "CEIL FLOOR",
    "ShareMode": "STRICT PERMISSIVE",
    "VarianceNorm": "FAN_IN FAN_OUT AVERAGE",
}
_FIELD = re.compile(r"(\w+):(\w+)(\*)?(?:=([^#\s]+))?(?:#(\d+))?")


def _describe() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe_ssd.proto", syntax="proto2")
    for name, values in _ENUMS.items():
        # Each in a scope of its own, since two enums have a MAX.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for index, (field_name, kind, repeats, default, number) in enumerate(_FIELD.findall(fields), 1):
            field = message.field.add(name=field_name, number=int(number or index))
            field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            if kind in _ENUMS:
                field.type, field.type_name = field.TYPE_ENUM, f".{kind}.Value"
            elif kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if default:
                field.default_value = default
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_describe())
Net = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Net"))
Weights = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Weights"))


def enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)
