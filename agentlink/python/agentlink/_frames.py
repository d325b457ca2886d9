"""Between the wire's frames and the library's records."""

import os
from typing import Any, TypeVar

from agentlink._records import NESTED, Attachment, Message

Frame = dict[str, Any]
AnyPath = str | os.PathLike[str]

R = TypeVar("R")


def decode(record: type[R], frame: Frame) -> R:
    """Keys that a newer broker adds are ignored."""
    known = vars(record)["__dataclass_fields__"]
    fields = {}
    for key, value in frame.items():
        if (name := "sender" if key == "from" else key) in known:
            fields[name] = value
    for key, inner in NESTED.get(record, {}).items():
        if isinstance(value := fields.get(key), list):
            fields[key] = tuple(decode(inner, item) for item in value)
        elif isinstance(value, dict):
            fields[key] = decode(inner, value)
    return record(**fields)


def present(fields: Frame) -> Frame:
    """Leaves out what is not set, which an older broker might not know. None is a body, though."""
    return {k: v for k, v in fields.items() if v is not None or k in ("body", "value")}


def encode_attachment(attachment: Attachment) -> Frame:
    return {"name": attachment.name, "ref": attachment.ref, "executable": attachment.executable}


def id_of(message: Message | str) -> str:
    return message.id if isinstance(message, Message) else message
