"""What the cost model says of a trainer's step, as plain Python values. Nothing is measured."""

from typing import Any, NamedTuple

from ged.v1 import options_pb2, plan_pb2, service_pb2


class Estimate(NamedTuple):
    """What a step needs. Times and rates are 0 if they depend on a run's shapes or data."""

    device_bytes: int  # All that is on the fullest device.
    step_seconds: float  # With bubbles and waits.
    options: dict[str, Any]  # What was chosen, as keywords that ask for the same.
    compute_seconds: float  # This and the next two add up to the step.
    exposed_seconds: float  # Traffic that no compute hides.
    bubble_seconds: float  # Waits for other stages of a pipeline.
    samples_per_second: float  # On all devices together.
    tokens_per_second: float  # 0 unless the batch's first tensor is a matrix of integers.
    memory: dict[str, int]  # The parts of device_bytes, by kind.


class Candidate(NamedTuple):
    """A strategy that the search has priced."""

    options: dict[str, Any]  # The keywords that ask for it.
    step_seconds: float
    device_bytes: int
    compiled: bool  # Whether the figures are a whole compile's, and not a forecast.
    verdict: str  # Why it lost. Empty for the one that was chosen.


def _keywords(options: options_pb2.BuildOptions) -> dict[str, Any]:
    return {field.name: value for field, value in options.ListFields()}


def read_estimate(found: service_pb2.Estimate) -> Estimate:
    memory = {
        "weights": found.memory.weight_bytes,
        "optimizer": found.memory.optimizer_bytes,
        "gradients": found.memory.gradient_bytes,
        "activations": found.memory.activation_bytes,
        "other": found.memory.other_bytes,
    }
    return Estimate(
        found.device_bytes,
        found.step_seconds,
        _keywords(found.options),
        found.compute_seconds,
        found.exposed_seconds,
        found.bubble_seconds,
        found.samples_per_second,
        found.tokens_per_second,
        memory,
    )


def read_candidate(found: plan_pb2.Candidate) -> Candidate:
    options = _keywords(found.options)
    return Candidate(options, found.step_seconds, found.device_bytes, found.compiled, found.verdict)
