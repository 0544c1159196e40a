"""Runs samples of PyTorch's operator database (OpInfo) in ged, and judges them by eager PyTorch.

A sample is traced and lowered as a training step is, with its gradients. An operator's samples
share one graph. That graph runs on the samples' own values, and then on variants of them that hold
special values, which costs no further trace.
"""

import itertools
import random
import warnings
import zlib
from dataclasses import dataclass, field

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

import ged
from ged.torch.builder import Builder
from ged.torch.errors import UnsupportedError
from ged.torch.lowering import Lowerer
from ged.torch.tensors import to_array, to_tensor
from ged.torch.tracing import trace
from opinfo_exceptions import CANCELLING, GRID_SAMPLERS, UNJUDGED, Fault, exemption_for
from opinfo_recorder import record

_LEFT_OUT = " ".join(UNJUDGED.values()).split()
OPERATORS = {op.full_name: op for op in op_db if op.full_name not in _LEFT_OUT}
DTYPES = {
    name: getattr(torch, name)
    for name in [
        "float32",
        "bfloat16",
        "int64",
        "int8",
        "uint8",
        "bool",
        "float16",
        "float64",
        "int32",
    ]
}
SAMPLES_PER_GRAPH = 32
TRACED_EVERY = 16
# Relative to an element of an elementwise op's result, and otherwise to the largest element.
TOLERANCES = {
    torch.float64: 1e-10,
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}


@dataclass
class Verdict:
    """`kind` is right, excepted, wrong, refused, random (not compared) or invalid (eager fails)."""

    sample: int
    kind: str
    detail: str = ""


def _with_one(number):
    def change(x, generator):
        x = x.clone()
        x[tuple(generator.randrange(extent) for extent in x.shape)] = number
        return x

    return change


# Each changes one floating-point argument of a sample.
VARIANTS = {
    "nan": _with_one(torch.nan),
    "inf": _with_one(torch.inf),
    "minus_inf": _with_one(-torch.inf),
    "ties": lambda x, _: (x / 4).round(),
    "large": lambda x, _: x * 30,
    "small": lambda x, _: x * 1e-6,
    "huge": lambda x, _: x * 1e20,
    "tiny": lambda x, _: x * 1e-25,
    "offset": lambda x, _: x + 300,
}
DEFAULT_VARIANTS = ("nan",)


@dataclass(eq=False)
class Sample:
    """One call of an operator, as a function of its tensors."""

    op: object
    index: int
    leaves: list
    structure: object
    tensors: list
    is_traced: bool = False  # On fake tensors, as a user's step is. Otherwise it is recorded.
    has_gradients: bool = False
    outputs: list = field(default_factory=list)  # The graph's names, or None for what is no tensor.
    refusal: str = ""  # Of the gradients alone.

    def __call__(self, *tensors):
        """The results, and then the gradients of a weighted sum of them."""
        if self.has_gradients:
            tensors = [x.detach().requires_grad_(needs) for x, needs in self._pairs(tensors)]
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        with torch.set_grad_enabled(self.has_gradients):
            results = pytree.tree_leaves(self.op(first, *args, **kwargs))
        results = [y for y in results if isinstance(y, torch.Tensor)]
        ends = [y for y in results if y.requires_grad]
        if not ends:
            return results
        weights = tensors[len(self.tensors) - len(self.weights) :]
        sources = [x for x in tensors if x.requires_grad]
        gradients = torch.autograd.grad(ends, sources, weights or ends, allow_unused=True)
        return [*results, *(each for each in gradients if each is not None)]

    weights = ()  # The gradients of the results. They are the last of `tensors`.

    def _pairs(self, tensors):
        needs = [x.requires_grad for x in self.leaves if isinstance(x, torch.Tensor)]
        return zip(tensors, needs + [False] * len(self.weights), strict=True)

    def eager(self, tensors):
        return [y.detach() for y in self(*(x.clone() for x in tensors))]

    def add_weights(self):
        """Finds which results have gradients, and draws those."""
        leaves = [
            x.clone() if isinstance(x, torch.Tensor) and not x.requires_grad else x
            for x in self.leaves
        ]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        results = pytree.tree_leaves(self.op(first, *args, **kwargs))
        ends = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
        self.weights = [torch.randn(y.shape).to(y.dtype) for y in ends]
        self.tensors += self.weights
        self.has_gradients = bool(ends)

    def drop_gradients(self):
        del self.tensors[len(self.tensors) - len(self.weights) :]
        self.weights, self.has_gradients = (), False


def samples_of(op, dtype, seed):
    """The samples and the reference inputs, shuffled, with extreme values in every other one."""
    gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    gradients &= dtype.is_floating_point
    gradients &= dtype.itemsize > 2 or op.full_name not in GRID_SAMPLERS
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    try:
        inputs = list(op.reference_inputs("cpu", dtype, requires_grad=gradients, set_seed=False))
    except (ValueError, RuntimeError):  # Some reference inputs mix in integers.
        inputs = [
            *op.sample_inputs("cpu", dtype, requires_grad=gradients, set_seed=False),
            *op.reference_inputs("cpu", dtype, set_seed=False),
        ]
    samples = []
    for index, given in enumerate(inputs):
        leaves, structure = pytree.tree_flatten(
            (given.input, given.args, given.kwargs), lambda x: isinstance(x, torch.Size)
        )
        samples.append(Sample(op, index, leaves, structure, []))
    random.Random(zlib.crc32(op.full_name.encode()) + seed).shuffle(samples)
    extreme = [sample for sample in samples if any(map(_has_extremes, sample.leaves))]
    pairs = itertools.zip_longest(extreme, [sample for sample in samples if sample not in extreme])
    samples = [sample for pair in pairs for sample in pair if sample]
    for sample in samples[::TRACED_EVERY]:
        sample.is_traced = True
    return samples


def _has_extremes(x):
    is_real = isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_complex()
    return is_real and 1 < x.numel() < 10_000 and not x.detach().double().abs().max() < 100


def _differing(actual, expected, tolerance, is_elementwise):
    """A mask of the elements that are not close."""
    if not expected.is_floating_point():
        return actual != expected
    floor = torch.finfo(actual.dtype).tiny
    actual, expected = actual.double(), expected.to(actual.dtype).double()
    if not is_elementwise:
        floor += tolerance * max(float(expected.nan_to_num(0, 0, 0).abs().max()), 0.05)
    return ~torch.isclose(actual, expected, tolerance, floor, equal_nan=True)


def _faults(sample, variant, tensors, actual, expected):
    """The outputs that differ.

    An element is right if it is close to eager's, or to eager's in float64, or no further from
    that than four times eager's own error.
    """
    is_ufunc = isinstance(sample.op, UnaryUfuncInfo | BinaryUfuncInfo)
    for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        place = variant, index, index >= sample.result_count
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            if found.numel() or wanted.numel():
                yield Fault(*place, found.flatten(), wanted.flatten(), [], tensors)
            continue
        tolerance = max(TOLERANCES.get(x.dtype, 0) for x in [found, *tensors])
        if torch.equal(found, wanted) or (
            found.is_floating_point()
            and torch.allclose(found, wanted, tolerance, 0, equal_nan=True)
        ):
            continue
        is_elementwise = is_ufunc and index == 0 and sample.op.full_name not in CANCELLING
        bad = _differing(found, wanted, tolerance, is_elementwise)
        if bad.any() and found.is_floating_point():
            exact = _in_float64(sample, tensors, index, wanted)
            errors = (wanted - exact).abs().nan_to_num(0, 0, 0)
            slack = 4 * (errors if is_elementwise else errors.max())
            bad &= _differing(found, exact, tolerance, is_elementwise) & ~(
                (found - exact).abs() <= slack
            )
        if bad.any():
            arguments = tensors[: len(tensors) - len(sample.weights)]
            operands = [x.expand_as(bad)[bad] for x in arguments if _broadcasts(x, bad)]
            yield Fault(*place, found[bad], wanted[bad], operands, arguments)


def _in_float64(sample, tensors, index, otherwise):
    try:
        exact = sample.eager([x.double() if x.is_floating_point() else x for x in tensors])[index]
    except Exception:
        exact = otherwise
    return (exact if exact.shape == otherwise.shape else otherwise).double()


def _broadcasts(x, to):
    pairs = zip(reversed(x.shape), reversed(to.shape), strict=False)
    return x.dim() <= to.dim() and all(extent in (1, whole) for extent, whole in pairs)


def _describe_fault(fault):
    def brief(x):
        return x[:3].tolist()

    return (
        f"[{fault.variant or 'own'} {'gradient' if fault.is_gradient else 'result'}]"
        f" output {fault.output}, {len(fault.found)} elements: {brief(fault.found)},"
        f" eager {brief(fault.wanted)}, at {list(map(brief, fault.operands))}"
    )


def _describe(sample):
    def brief(x):
        return f"{str(x.dtype)[6:]}{list(x.shape)}" if isinstance(x, torch.Tensor) else x

    return str(pytree.tree_unflatten(map(brief, sample.leaves), sample.structure))[:300]


def _first_line(error):
    lines = [line.strip() for line in str(error).splitlines()] or [""]
    return f"{type(error).__name__}: {lines[1 if lines[0].endswith('ops:') else 0][:200]}"


class Judge:
    """Judges one operator in one type."""

    def __init__(self, session, op, dtype, variants=DEFAULT_VARIANTS):
        self._session = session
        self._op = op
        self._dtype = dtype
        self._variants = variants if dtype.is_floating_point else ()

    def verdicts(self, samples):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for start in range(0, len(samples), SAMPLES_PER_GRAPH):
                yield from self._judge_together(samples[start : start + SAMPLES_PER_GRAPH])

    def _judge_together(self, samples):
        builder = Builder()
        lowerer = Lowerer(builder, builder.input("key", torch.int64, [2]))
        lowered = []
        for sample in samples:
            try:
                self._prepare(sample)
            except Exception as error:
                yield Verdict(sample.index, "invalid", _first_line(error))
                continue
            try:
                sample.inputs = [
                    builder.input(f"x{sample.index}_{i}", x.dtype, x.shape)
                    for i, x in enumerate(sample.tensors)
                ]
                self._lower(sample, builder, lowerer)
                lowered.append(sample)
            except Exception as error:
                yield Verdict(sample.index, "refused", _first_line(error))
        yield from self._run(builder, lowered)

    def _prepare(self, sample):
        torch.default_generator.manual_seed(sample.index)
        given = [x for x in sample.leaves if isinstance(x, torch.Tensor)]
        sample.tensors = [x.detach().clone() for x in given]
        sample.expected = sample.eager(sample.tensors)
        sample.result_count = len(sample.expected)
        if any(x.requires_grad for x in given):
            try:
                sample.add_weights()
                sample.expected = sample.eager(sample.tensors)
            except RuntimeError:  # PyTorch has no such gradient.
                sample.drop_gradients()

    def _lower(self, sample, builder, lowerer):
        try:
            if any(x.layout is not torch.strided for x in sample.tensors):
                raise UnsupportedError("sparse tensors are not supported")
            traced = (trace if sample.is_traced else record)(sample, sample.tensors)
            inputs = [
                *sample.inputs[: len(sample.tensors)],
                *map(builder.constant, traced.captured),
            ]
            sample.outputs = lowerer.lower(traced, inputs)[0]
            assert len(sample.outputs) == len(sample.expected), "eager has other results"
        except Exception as error:
            if not sample.has_gradients:
                raise
            sample.refusal = _first_line(error)
            sample.drop_gradients()
            del sample.expected[sample.result_count :]
            self._lower(sample, builder, lowerer)

    def _run(self, builder, samples):
        """If the daemon refuses the graph or its run, finds the samples that are the cause."""
        outputs = {f"y{s.index}_{i}": y for s in samples for i, y in enumerate(s.outputs)}
        if not outputs:
            yield from (Verdict(s.index, "invalid", "it returns no tensor") for s in samples)
            return
        try:
            message = builder.finish(outputs)
            needed = {info.name for info in message.inputs}
            if "key" in needed and len(samples) > 1:
                raise UnsupportedError("only some samples may be random")
            with self._session.build(message) as graph:
                verdicts = self._compare(graph, needed, samples)
        except (ged.Error, UnsupportedError) as error:
            if len(samples) == 1:
                yield Verdict(samples[0].index, "refused", _first_line(error))
                return
            for sample in samples:
                yield from self._run(builder, [sample])
            return
        yield from verdicts

    def _compare(self, graph, needed, samples):
        def run(tensors):
            inputs = {f"x{s}_{i}": x for s, given in tensors.items() for i, x in enumerate(given)}
            inputs["key"] = torch.tensor([0, 0])
            arrays = graph.run({name: to_array(inputs[name]) for name in needed})
            return {
                s.index: [to_tensor(arrays[f"y{s.index}_{i}"]) for i in range(len(s.outputs))]
                for s in samples
            }

        found = run({sample.index: sample.tensors for sample in samples})
        if "key" in needed:
            return [Verdict(sample.index, "random") for sample in samples]
        faults = {s: list(_faults(s, "", s.tensors, found[s.index], s.expected)) for s in samples}
        for variant in self._variants:
            changed = {sample.index: self._vary(sample, variant) for sample in samples}
            try:
                found = run({index: tensors for index, (tensors, _) in changed.items()})
            except ged.OutOfRangeError:  # An index was computed from the special value.
                continue
            for sample in samples:
                tensors, expected = changed[sample.index]
                if expected is not None:
                    faults[sample] += _faults(
                        sample, variant, tensors, found[sample.index], expected
                    )
        return [self._verdict(sample, faults[sample]) for sample in samples]

    def _vary(self, sample, variant):
        """Changed tensors and eager's results for them, or the sample's own tensors and None."""
        generator = random.Random(sample.index)
        tensors = list(sample.tensors)
        arguments = tensors[: len(tensors) - len(sample.weights)]
        places = [i for i, x in enumerate(arguments) if x.is_floating_point() and x.numel()]
        if not places or tensors[places[0]].numel() > 100_000:
            return sample.tensors, None
        place = 0 if self._op.full_name in GRID_SAMPLERS else generator.choice(places[:1] + places)
        tensors[place] = VARIANTS[variant](tensors[place], generator)
        try:
            return tensors, sample.eager(tensors)
        except Exception:
            return sample.tensors, None

    def _verdict(self, sample, faults):
        wrong = [fault for fault in faults if not exemption_for(self._op.full_name, fault)]
        if faults:
            detail = "\n".join([_describe(sample), *map(_describe_fault, wrong or faults)])
            return Verdict(sample.index, "wrong" if wrong else "excepted", detail)
        if sample.refusal:
            return Verdict(sample.index, "gradient refused", sample.refusal)
        return Verdict(sample.index, "right")
