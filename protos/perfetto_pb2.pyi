from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Trace(_message.Message):
    __slots__ = ("packets",)
    PACKETS_FIELD_NUMBER: _ClassVar[int]
    packets: _containers.RepeatedCompositeFieldContainer[Packet]
    def __init__(self, packets: _Optional[_Iterable[_Union[Packet, _Mapping]]] = ...) -> None: ...

class Packet(_message.Message):
    __slots__ = ("notes", "timestamp_ns", "sequence", "event", "interned", "flags", "track", "recording")
    NOTES_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_NS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    INTERNED_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    TRACK_FIELD_NUMBER: _ClassVar[int]
    RECORDING_FIELD_NUMBER: _ClassVar[int]
    notes: Notes
    timestamp_ns: int
    sequence: int
    event: Event
    interned: Interned
    flags: int
    track: Track
    recording: Recording
    def __init__(self, notes: _Optional[_Union[Notes, _Mapping]] = ..., timestamp_ns: _Optional[int] = ..., sequence: _Optional[int] = ..., event: _Optional[_Union[Event, _Mapping]] = ..., interned: _Optional[_Union[Interned, _Mapping]] = ..., flags: _Optional[int] = ..., track: _Optional[_Union[Track, _Mapping]] = ..., recording: _Optional[_Union[Recording, _Mapping]] = ...) -> None: ...

class Recording(_message.Message):
    __slots__ = ("started", "stopped")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    started: bool
    stopped: bool
    def __init__(self, started: bool = ..., stopped: bool = ...) -> None: ...

class Notes(_message.Message):
    __slots__ = ("notes",)
    class Note(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: str
        def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NOTES_FIELD_NUMBER: _ClassVar[int]
    notes: _containers.RepeatedCompositeFieldContainer[Notes.Note]
    def __init__(self, notes: _Optional[_Iterable[_Union[Notes.Note, _Mapping]]] = ...) -> None: ...

class Track(_message.Message):
    __slots__ = ("id", "name", "parent", "ordering", "rank")
    class Ordering(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNORDERED: _ClassVar[Track.Ordering]
        BY_RANK: _ClassVar[Track.Ordering]
    UNORDERED: Track.Ordering
    BY_RANK: Track.Ordering
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    ORDERING_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    parent: int
    ordering: Track.Ordering
    rank: int
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., parent: _Optional[int] = ..., ordering: _Optional[_Union[Track.Ordering, str]] = ..., rank: _Optional[int] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("args", "type", "name_id", "track", "flows")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NO_TYPE: _ClassVar[Event.Type]
        BEGIN: _ClassVar[Event.Type]
        END: _ClassVar[Event.Type]
        INSTANT: _ClassVar[Event.Type]
    NO_TYPE: Event.Type
    BEGIN: Event.Type
    END: Event.Type
    INSTANT: Event.Type
    ARGS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_ID_FIELD_NUMBER: _ClassVar[int]
    TRACK_FIELD_NUMBER: _ClassVar[int]
    FLOWS_FIELD_NUMBER: _ClassVar[int]
    args: _containers.RepeatedCompositeFieldContainer[Arg]
    type: Event.Type
    name_id: int
    track: int
    flows: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, args: _Optional[_Iterable[_Union[Arg, _Mapping]]] = ..., type: _Optional[_Union[Event.Type, str]] = ..., name_id: _Optional[int] = ..., track: _Optional[int] = ..., flows: _Optional[_Iterable[int]] = ...) -> None: ...

class Arg(_message.Message):
    __slots__ = ("name_id", "natural", "integer", "real", "text", "text_id")
    NAME_ID_FIELD_NUMBER: _ClassVar[int]
    NATURAL_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TEXT_ID_FIELD_NUMBER: _ClassVar[int]
    name_id: int
    natural: int
    integer: int
    real: float
    text: str
    text_id: int
    def __init__(self, name_id: _Optional[int] = ..., natural: _Optional[int] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., text_id: _Optional[int] = ...) -> None: ...

class Interned(_message.Message):
    __slots__ = ("event_names", "arg_names", "arg_values")
    class Text(_message.Message):
        __slots__ = ("id", "text")
        ID_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        id: int
        text: str
        def __init__(self, id: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...
    EVENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    ARG_NAMES_FIELD_NUMBER: _ClassVar[int]
    ARG_VALUES_FIELD_NUMBER: _ClassVar[int]
    event_names: _containers.RepeatedCompositeFieldContainer[Interned.Text]
    arg_names: _containers.RepeatedCompositeFieldContainer[Interned.Text]
    arg_values: _containers.RepeatedCompositeFieldContainer[Interned.Text]
    def __init__(self, event_names: _Optional[_Iterable[_Union[Interned.Text, _Mapping]]] = ..., arg_names: _Optional[_Iterable[_Union[Interned.Text, _Mapping]]] = ..., arg_values: _Optional[_Iterable[_Union[Interned.Text, _Mapping]]] = ...) -> None: ...
