"""`Miss`, which explains why a build was compiled and not found in the plan cache.

The daemon compares the build's cache key with an earlier one, and reports the parts that differ.
This module turns that message into plain Python objects.
"""

from dataclasses import dataclass
from typing import Any

from ged.v1 import service_pb2


@dataclass(frozen=True)
class KeyChange:
    """A part of the cache key that differs from an earlier build's.

    Attributes:
        part: "graph", "option", "target" or "compiler".
        option: For an option or the target, the build option's name.
    """

    part: str
    option: str
    old_value: str
    new_value: str


@dataclass(frozen=True)
class Miss:
    """Its text is its explanation.

    Attributes:
        reason: "new", "changed", "evicted" or "damaged".
        changes: The differences from the most similar of the latest builds of the graph's name.
        previous_key: That build's key, or empty.
    """

    reason: str
    explanation: str
    changes: tuple[KeyChange, ...]
    previous_key: str

    def __str__(self) -> str:
        return self.explanation


def enum_word(message: Any, field: str) -> str | None:
    """The last word of an enum's value. None if it is unset, or from a later release."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return value.name.rpartition("_")[2].lower() if number and value else None


def read_miss(message: service_pb2.Miss) -> Miss:
    changes = tuple(
        KeyChange(enum_word(each, "part") or "", each.option, each.old_value, each.new_value)
        for each in message.changes
    )
    reason = enum_word(message, "reason") or ""
    return Miss(reason, message.explanation, changes, message.previous_key)
