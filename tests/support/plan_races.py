"""A check of a plan for races that shares no code with ged's own verifier.

It reads the output of `gectl inspect --json`. A task precedes another if it comes earlier on the
same stream, or before the record of an event for which the other's stream has waited. Sets of tasks
are integers, with one bit for each task.
"""

import json
from collections import defaultdict


def _predecessors(program):
    """For each task, the set of tasks that have certainly finished when it starts."""
    finished, recorded, result = [0] * program.get("stream_count", 0), {}, []
    for index, task in enumerate(program.get("tasks", [])):
        stream, event, kind = task.get("stream", 0), task.get("event", 0), task.get("kind")
        if kind == "TASK_KIND_EVENT_RECORD":
            recorded[event] = finished[stream]
        elif kind == "TASK_KIND_EVENT_WAIT":
            assert event in recorded, f"task {index} waits for an event that nothing has recorded"
            finished[stream] |= recorded[event]
        result.append(finished[stream])
        finished[stream] |= 1 << index
    return result


def _check_program(program):
    buffers = program.get("buffers", [])
    in_arena = {i for i, buffer in enumerate(buffers) if buffer.get("space") == "SPACE_ARENA"}
    users, writers, before_all_users = defaultdict(int), defaultdict(int), {}
    for index, before in enumerate(_predecessors(program)):
        reads, writes = (set(program["tasks"][index].get(key, [])) for key in ("reads", "writes"))
        for buffer in reads | writes:
            conflicting = users[buffer] if buffer in writes else writers[buffer]
            assert not conflicting & ~before, f"task {index} races for buffer {buffer}"
            users[buffer] |= 1 << index
            writers[buffer] |= (buffer in writes) << index
            assert writers[buffer] or buffer not in in_arena, f"buffer {buffer} is never written"
            before_all_users[buffer] = before_all_users.get(buffer, before) & before

    def precedes(a, b):
        return not users[a] & ~before_all_users[b]

    extents = [
        (int(buffers[i].get("offset", 0)), int(buffers[i].get("bytes", 0)), i)
        for i in in_arena & users.keys()
    ]
    overlapping = []  # The ends of the buffers that reach past the current offset.
    for offset, size, buffer in sorted(each for each in extents if each[1]):
        assert offset + size <= int(program["arena_bytes"]), f"buffer {buffer} leaves the arena"
        overlapping = [(end, other) for end, other in overlapping if end > offset]
        for _, other in overlapping:
            ordered = precedes(buffer, other) or precedes(other, buffer)
            assert ordered, f"buffers {buffer} and {other} share memory while both are in use"
        overlapping.append((offset + size, buffer))


def assert_race_free(plan_json):
    """Fails if some interleaving of a program's streams could read or overwrite the wrong bytes."""
    for program in json.loads(plan_json)["programs"]:
        _check_program(program)
