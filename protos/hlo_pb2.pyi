from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HloProto(_message.Message):
    __slots__ = ("hlo_module", "buffer_assignment")
    HLO_MODULE_FIELD_NUMBER: _ClassVar[int]
    BUFFER_ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    hlo_module: HloModuleProto
    buffer_assignment: BufferAssignmentProto
    def __init__(self, hlo_module: _Optional[_Union[HloModuleProto, _Mapping]] = ..., buffer_assignment: _Optional[_Union[BufferAssignmentProto, _Mapping]] = ...) -> None: ...

class HloModuleProto(_message.Message):
    __slots__ = ("name", "computations", "entry_computation_id", "device_assignment", "stack_frame_index")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COMPUTATIONS_FIELD_NUMBER: _ClassVar[int]
    ENTRY_COMPUTATION_ID_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    STACK_FRAME_INDEX_FIELD_NUMBER: _ClassVar[int]
    name: str
    computations: _containers.RepeatedCompositeFieldContainer[HloComputationProto]
    entry_computation_id: int
    device_assignment: DeviceAssignment
    stack_frame_index: StackFrameIndex
    def __init__(self, name: _Optional[str] = ..., computations: _Optional[_Iterable[_Union[HloComputationProto, _Mapping]]] = ..., entry_computation_id: _Optional[int] = ..., device_assignment: _Optional[_Union[DeviceAssignment, _Mapping]] = ..., stack_frame_index: _Optional[_Union[StackFrameIndex, _Mapping]] = ...) -> None: ...

class HloComputationProto(_message.Message):
    __slots__ = ("instructions", "id", "root_id")
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    instructions: _containers.RepeatedCompositeFieldContainer[HloInstructionProto]
    id: int
    root_id: int
    def __init__(self, instructions: _Optional[_Iterable[_Union[HloInstructionProto, _Mapping]]] = ..., id: _Optional[int] = ..., root_id: _Optional[int] = ...) -> None: ...

class HloInstructionProto(_message.Message):
    __slots__ = ("name", "opcode", "shape", "metadata", "parameter_number", "window", "convolution_dimensions", "channel_id", "custom_call_target", "dot_dimensions", "id", "operand_ids", "called_computation_ids", "backend_config", "is_host_transfer", "batch_group_count", "use_global_device_ids", "replica_groups", "device_list", "iota_groups", "mesh_groups")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPCODE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    PARAMETER_NUMBER_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    CONVOLUTION_DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_ID_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_CALL_TARGET_FIELD_NUMBER: _ClassVar[int]
    DOT_DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OPERAND_IDS_FIELD_NUMBER: _ClassVar[int]
    CALLED_COMPUTATION_IDS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_CONFIG_FIELD_NUMBER: _ClassVar[int]
    IS_HOST_TRANSFER_FIELD_NUMBER: _ClassVar[int]
    BATCH_GROUP_COUNT_FIELD_NUMBER: _ClassVar[int]
    USE_GLOBAL_DEVICE_IDS_FIELD_NUMBER: _ClassVar[int]
    REPLICA_GROUPS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_LIST_FIELD_NUMBER: _ClassVar[int]
    IOTA_GROUPS_FIELD_NUMBER: _ClassVar[int]
    MESH_GROUPS_FIELD_NUMBER: _ClassVar[int]
    name: str
    opcode: str
    shape: Shape
    metadata: OpMetadata
    parameter_number: int
    window: Window
    convolution_dimensions: ConvolutionDimensions
    channel_id: int
    custom_call_target: bytes
    dot_dimensions: DotDimensions
    id: int
    operand_ids: _containers.RepeatedScalarFieldContainer[int]
    called_computation_ids: _containers.RepeatedScalarFieldContainer[int]
    backend_config: bytes
    is_host_transfer: bool
    batch_group_count: int
    use_global_device_ids: bool
    replica_groups: _containers.RepeatedCompositeFieldContainer[Ids]
    device_list: DeviceList
    iota_groups: IotaGroups
    mesh_groups: MeshGroups
    def __init__(self, name: _Optional[str] = ..., opcode: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., metadata: _Optional[_Union[OpMetadata, _Mapping]] = ..., parameter_number: _Optional[int] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., convolution_dimensions: _Optional[_Union[ConvolutionDimensions, _Mapping]] = ..., channel_id: _Optional[int] = ..., custom_call_target: _Optional[bytes] = ..., dot_dimensions: _Optional[_Union[DotDimensions, _Mapping]] = ..., id: _Optional[int] = ..., operand_ids: _Optional[_Iterable[int]] = ..., called_computation_ids: _Optional[_Iterable[int]] = ..., backend_config: _Optional[bytes] = ..., is_host_transfer: bool = ..., batch_group_count: _Optional[int] = ..., use_global_device_ids: bool = ..., replica_groups: _Optional[_Iterable[_Union[Ids, _Mapping]]] = ..., device_list: _Optional[_Union[DeviceList, _Mapping]] = ..., iota_groups: _Optional[_Union[IotaGroups, _Mapping]] = ..., mesh_groups: _Optional[_Union[MeshGroups, _Mapping]] = ...) -> None: ...

class Ids(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class DeviceAssignment(_message.Message):
    __slots__ = ("partitions",)
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[Ids]
    def __init__(self, partitions: _Optional[_Iterable[_Union[Ids, _Mapping]]] = ...) -> None: ...

class DeviceList(_message.Message):
    __slots__ = ("groups", "iota")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    IOTA_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Ids]
    iota: IotaGroups
    def __init__(self, groups: _Optional[_Iterable[_Union[Ids, _Mapping]]] = ..., iota: _Optional[_Union[IotaGroups, _Mapping]] = ...) -> None: ...

class IotaGroups(_message.Message):
    __slots__ = ("group_size", "dimensions", "permutation")
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    group_size: int
    dimensions: _containers.RepeatedScalarFieldContainer[int]
    permutation: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, group_size: _Optional[int] = ..., dimensions: _Optional[_Iterable[int]] = ..., permutation: _Optional[_Iterable[int]] = ...) -> None: ...

class MeshGroups(_message.Message):
    __slots__ = ("mesh", "axes")
    class Mesh(_message.Message):
        __slots__ = ("axes", "device_ids", "iota")
        class Axis(_message.Message):
            __slots__ = ("size",)
            SIZE_FIELD_NUMBER: _ClassVar[int]
            size: int
            def __init__(self, size: _Optional[int] = ...) -> None: ...
        class Iota(_message.Message):
            __slots__ = ("dimensions", "permutation")
            DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
            PERMUTATION_FIELD_NUMBER: _ClassVar[int]
            dimensions: _containers.RepeatedScalarFieldContainer[int]
            permutation: _containers.RepeatedScalarFieldContainer[int]
            def __init__(self, dimensions: _Optional[_Iterable[int]] = ..., permutation: _Optional[_Iterable[int]] = ...) -> None: ...
        AXES_FIELD_NUMBER: _ClassVar[int]
        DEVICE_IDS_FIELD_NUMBER: _ClassVar[int]
        IOTA_FIELD_NUMBER: _ClassVar[int]
        axes: _containers.RepeatedCompositeFieldContainer[MeshGroups.Mesh.Axis]
        device_ids: _containers.RepeatedScalarFieldContainer[int]
        iota: MeshGroups.Mesh.Iota
        def __init__(self, axes: _Optional[_Iterable[_Union[MeshGroups.Mesh.Axis, _Mapping]]] = ..., device_ids: _Optional[_Iterable[int]] = ..., iota: _Optional[_Union[MeshGroups.Mesh.Iota, _Mapping]] = ...) -> None: ...
    class AxisPart(_message.Message):
        __slots__ = ("size_before", "size")
        SIZE_BEFORE_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size_before: int
        size: int
        def __init__(self, size_before: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...
    class AxisReference(_message.Message):
        __slots__ = ("index", "part")
        INDEX_FIELD_NUMBER: _ClassVar[int]
        PART_FIELD_NUMBER: _ClassVar[int]
        index: int
        part: MeshGroups.AxisPart
        def __init__(self, index: _Optional[int] = ..., part: _Optional[_Union[MeshGroups.AxisPart, _Mapping]] = ...) -> None: ...
    MESH_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    mesh: MeshGroups.Mesh
    axes: _containers.RepeatedCompositeFieldContainer[MeshGroups.AxisReference]
    def __init__(self, mesh: _Optional[_Union[MeshGroups.Mesh, _Mapping]] = ..., axes: _Optional[_Iterable[_Union[MeshGroups.AxisReference, _Mapping]]] = ...) -> None: ...

class CoreDetails(_message.Message):
    __slots__ = ("global_core_id",)
    GLOBAL_CORE_ID_FIELD_NUMBER: _ClassVar[int]
    global_core_id: int
    def __init__(self, global_core_id: _Optional[int] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("element_type", "dimensions", "tuple_shapes")
    ELEMENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    TUPLE_SHAPES_FIELD_NUMBER: _ClassVar[int]
    element_type: int
    dimensions: _containers.RepeatedScalarFieldContainer[int]
    tuple_shapes: _containers.RepeatedCompositeFieldContainer[Shape]
    def __init__(self, element_type: _Optional[int] = ..., dimensions: _Optional[_Iterable[int]] = ..., tuple_shapes: _Optional[_Iterable[_Union[Shape, _Mapping]]] = ...) -> None: ...

class OpMetadata(_message.Message):
    __slots__ = ("op_name", "source_file", "source_line", "stack_frame_id")
    OP_NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FILE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_LINE_FIELD_NUMBER: _ClassVar[int]
    STACK_FRAME_ID_FIELD_NUMBER: _ClassVar[int]
    op_name: bytes
    source_file: bytes
    source_line: int
    stack_frame_id: int
    def __init__(self, op_name: _Optional[bytes] = ..., source_file: _Optional[bytes] = ..., source_line: _Optional[int] = ..., stack_frame_id: _Optional[int] = ...) -> None: ...

class StackFrameIndex(_message.Message):
    __slots__ = ("file_names", "locations", "frames")
    class Location(_message.Message):
        __slots__ = ("file_name_id", "line")
        FILE_NAME_ID_FIELD_NUMBER: _ClassVar[int]
        LINE_FIELD_NUMBER: _ClassVar[int]
        file_name_id: int
        line: int
        def __init__(self, file_name_id: _Optional[int] = ..., line: _Optional[int] = ...) -> None: ...
    class Frame(_message.Message):
        __slots__ = ("location_id", "parent_frame_id")
        LOCATION_ID_FIELD_NUMBER: _ClassVar[int]
        PARENT_FRAME_ID_FIELD_NUMBER: _ClassVar[int]
        location_id: int
        parent_frame_id: int
        def __init__(self, location_id: _Optional[int] = ..., parent_frame_id: _Optional[int] = ...) -> None: ...
    FILE_NAMES_FIELD_NUMBER: _ClassVar[int]
    LOCATIONS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    file_names: _containers.RepeatedScalarFieldContainer[bytes]
    locations: _containers.RepeatedCompositeFieldContainer[StackFrameIndex.Location]
    frames: _containers.RepeatedCompositeFieldContainer[StackFrameIndex.Frame]
    def __init__(self, file_names: _Optional[_Iterable[bytes]] = ..., locations: _Optional[_Iterable[_Union[StackFrameIndex.Location, _Mapping]]] = ..., frames: _Optional[_Iterable[_Union[StackFrameIndex.Frame, _Mapping]]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("dimensions",)
    class Dimension(_message.Message):
        __slots__ = ("size", "stride", "padding_low", "window_dilation", "base_dilation")
        SIZE_FIELD_NUMBER: _ClassVar[int]
        STRIDE_FIELD_NUMBER: _ClassVar[int]
        PADDING_LOW_FIELD_NUMBER: _ClassVar[int]
        WINDOW_DILATION_FIELD_NUMBER: _ClassVar[int]
        BASE_DILATION_FIELD_NUMBER: _ClassVar[int]
        size: int
        stride: int
        padding_low: int
        window_dilation: int
        base_dilation: int
        def __init__(self, size: _Optional[int] = ..., stride: _Optional[int] = ..., padding_low: _Optional[int] = ..., window_dilation: _Optional[int] = ..., base_dilation: _Optional[int] = ...) -> None: ...
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    dimensions: _containers.RepeatedCompositeFieldContainer[Window.Dimension]
    def __init__(self, dimensions: _Optional[_Iterable[_Union[Window.Dimension, _Mapping]]] = ...) -> None: ...

class ConvolutionDimensions(_message.Message):
    __slots__ = ("kernel_input_feature", "input_batch", "output_feature", "input_spatial", "output_spatial")
    KERNEL_INPUT_FEATURE_FIELD_NUMBER: _ClassVar[int]
    INPUT_BATCH_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FEATURE_FIELD_NUMBER: _ClassVar[int]
    INPUT_SPATIAL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SPATIAL_FIELD_NUMBER: _ClassVar[int]
    kernel_input_feature: int
    input_batch: int
    output_feature: int
    input_spatial: _containers.RepeatedScalarFieldContainer[int]
    output_spatial: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kernel_input_feature: _Optional[int] = ..., input_batch: _Optional[int] = ..., output_feature: _Optional[int] = ..., input_spatial: _Optional[_Iterable[int]] = ..., output_spatial: _Optional[_Iterable[int]] = ...) -> None: ...

class DotDimensions(_message.Message):
    __slots__ = ("lhs_contracting",)
    LHS_CONTRACTING_FIELD_NUMBER: _ClassVar[int]
    lhs_contracting: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lhs_contracting: _Optional[_Iterable[int]] = ...) -> None: ...

class MemoryAccesses(_message.Message):
    __slots__ = ("accesses",)
    class Access(_message.Message):
        __slots__ = ("memory_space", "bytes")
        MEMORY_SPACE_FIELD_NUMBER: _ClassVar[int]
        BYTES_FIELD_NUMBER: _ClassVar[int]
        memory_space: int
        bytes: int
        def __init__(self, memory_space: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...
    ACCESSES_FIELD_NUMBER: _ClassVar[int]
    accesses: _containers.RepeatedCompositeFieldContainer[MemoryAccesses.Access]
    def __init__(self, accesses: _Optional[_Iterable[_Union[MemoryAccesses.Access, _Mapping]]] = ...) -> None: ...

class BufferAssignmentProto(_message.Message):
    __slots__ = ("logical_buffers", "buffer_allocations", "heap_simulator_traces")
    LOGICAL_BUFFERS_FIELD_NUMBER: _ClassVar[int]
    BUFFER_ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    HEAP_SIMULATOR_TRACES_FIELD_NUMBER: _ClassVar[int]
    logical_buffers: _containers.RepeatedCompositeFieldContainer[LogicalBufferProto]
    buffer_allocations: _containers.RepeatedCompositeFieldContainer[BufferAllocationProto]
    heap_simulator_traces: _containers.RepeatedCompositeFieldContainer[HeapSimulatorTrace]
    def __init__(self, logical_buffers: _Optional[_Iterable[_Union[LogicalBufferProto, _Mapping]]] = ..., buffer_allocations: _Optional[_Iterable[_Union[BufferAllocationProto, _Mapping]]] = ..., heap_simulator_traces: _Optional[_Iterable[_Union[HeapSimulatorTrace, _Mapping]]] = ...) -> None: ...

class LogicalBufferProto(_message.Message):
    __slots__ = ("id", "size", "defined_at", "color")
    class Location(_message.Message):
        __slots__ = ("instruction_name", "shape_index", "instruction_id")
        INSTRUCTION_NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_INDEX_FIELD_NUMBER: _ClassVar[int]
        INSTRUCTION_ID_FIELD_NUMBER: _ClassVar[int]
        instruction_name: bytes
        shape_index: _containers.RepeatedScalarFieldContainer[int]
        instruction_id: int
        def __init__(self, instruction_name: _Optional[bytes] = ..., shape_index: _Optional[_Iterable[int]] = ..., instruction_id: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DEFINED_AT_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    id: int
    size: int
    defined_at: LogicalBufferProto.Location
    color: int
    def __init__(self, id: _Optional[int] = ..., size: _Optional[int] = ..., defined_at: _Optional[_Union[LogicalBufferProto.Location, _Mapping]] = ..., color: _Optional[int] = ...) -> None: ...

class BufferAllocationProto(_message.Message):
    __slots__ = ("index", "size", "is_thread_local", "is_entry_computation_parameter", "maybe_live_out", "color", "assigned", "is_constant")
    class Assigned(_message.Message):
        __slots__ = ("logical_buffer_id",)
        LOGICAL_BUFFER_ID_FIELD_NUMBER: _ClassVar[int]
        logical_buffer_id: int
        def __init__(self, logical_buffer_id: _Optional[int] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    IS_THREAD_LOCAL_FIELD_NUMBER: _ClassVar[int]
    IS_ENTRY_COMPUTATION_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    MAYBE_LIVE_OUT_FIELD_NUMBER: _ClassVar[int]
    COLOR_FIELD_NUMBER: _ClassVar[int]
    ASSIGNED_FIELD_NUMBER: _ClassVar[int]
    IS_CONSTANT_FIELD_NUMBER: _ClassVar[int]
    index: int
    size: int
    is_thread_local: bool
    is_entry_computation_parameter: bool
    maybe_live_out: bool
    color: int
    assigned: _containers.RepeatedCompositeFieldContainer[BufferAllocationProto.Assigned]
    is_constant: bool
    def __init__(self, index: _Optional[int] = ..., size: _Optional[int] = ..., is_thread_local: bool = ..., is_entry_computation_parameter: bool = ..., maybe_live_out: bool = ..., color: _Optional[int] = ..., assigned: _Optional[_Iterable[_Union[BufferAllocationProto.Assigned, _Mapping]]] = ..., is_constant: bool = ...) -> None: ...

class HeapSimulatorTrace(_message.Message):
    __slots__ = ("events", "buffer_allocation_index")
    class Event(_message.Message):
        __slots__ = ("kind", "buffer_id", "share_with_canonical_id")
        class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            ALLOC: _ClassVar[HeapSimulatorTrace.Event.Kind]
            FREE: _ClassVar[HeapSimulatorTrace.Event.Kind]
            SHARE_WITH: _ClassVar[HeapSimulatorTrace.Event.Kind]
        ALLOC: HeapSimulatorTrace.Event.Kind
        FREE: HeapSimulatorTrace.Event.Kind
        SHARE_WITH: HeapSimulatorTrace.Event.Kind
        KIND_FIELD_NUMBER: _ClassVar[int]
        BUFFER_ID_FIELD_NUMBER: _ClassVar[int]
        SHARE_WITH_CANONICAL_ID_FIELD_NUMBER: _ClassVar[int]
        kind: HeapSimulatorTrace.Event.Kind
        buffer_id: int
        share_with_canonical_id: int
        def __init__(self, kind: _Optional[_Union[HeapSimulatorTrace.Event.Kind, str]] = ..., buffer_id: _Optional[int] = ..., share_with_canonical_id: _Optional[int] = ...) -> None: ...
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    BUFFER_ALLOCATION_INDEX_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[HeapSimulatorTrace.Event]
    buffer_allocation_index: int
    def __init__(self, events: _Optional[_Iterable[_Union[HeapSimulatorTrace.Event, _Mapping]]] = ..., buffer_allocation_index: _Optional[int] = ...) -> None: ...
