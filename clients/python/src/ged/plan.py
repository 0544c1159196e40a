"""Plans the training of a Hugging Face language model on a cluster, from its config.json alone.

It captures one AdamW step of the model without weights, and has `gectl compile` plan that graph and
report on it. Every time is modelled, and nothing runs. Any other flag of `gectl compile` is passed
on, such as --json, --html FILE or a build option; see `gectl compile --help`.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ged._errors import InvalidArgumentError
from ged._files import refuse_overwrite, replacing
from ged.v1 import options_pb2

_DEFAULTS = {"devices": "8", "soc_version": "Ascend910B3", "parallel": "auto"}
_VALUE_FLAGS = ("html", "output", "name", "server", "session")  # Of gectl, besides build options.
_SUFFIX = ".graph"  # By which gectl knows the format.


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number of at least 1')
    return int(text)


def _limit(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def _graph_path(text: str) -> Path:
    if Path(text).suffix.lower() != _SUFFIX:
        raise argparse.ArgumentTypeError(f"the name must end in {_SUFFIX}, by which gectl knows it")
    return Path(text)


def _parse(words: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, str], list[str]]:
    """The command's own arguments, gectl's flags that have values, and its other words."""
    parser = argparse.ArgumentParser("ged-plan", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("config", help="a config.json, a folder that has one, or a model's name on the hub")
    add("--sequence", type=_count, metavar="N", help="tokens in a row (4096, or the model's most)")
    add("--batch", type=_count, metavar="N", help="rows in a step, on all devices (one for each)")
    add(
        "--precision",
        choices=["mixed", "bfloat16", "float32"],
        default="mixed",
        help="mixed, the default, is float32 weights and optimiser state under bfloat16 autocast",
    )
    add("--max_grad_norm", type=_limit, metavar="X", help="clip the gradients' norm")
    add("--save_graph", type=_graph_path, metavar="FILE.graph", help="keep the graph for gectl")
    # The parser must know which flags take a value, or it would take such a value for CONFIG.
    options = options_pb2.BuildOptions.DESCRIPTOR.fields
    passed = [*_VALUE_FLAGS, *(each.name for each in options if each.type != each.TYPE_BOOL)]
    for name in passed:
        flags = [f"--{name}", "-o"] if name == "output" else [f"--{name}"]
        text = f"as for gectl ({_DEFAULTS[name]})" if name in _DEFAULTS else argparse.SUPPRESS
        add(*flags, help=text)
    arguments, others = parser.parse_known_args(words)
    if stray := [word for word in others if not word.startswith("-")]:
        parser.error(f'"{stray[0]}" is one argument too many; join a value to its flag with "="')
    given = {name: value for name in passed if (value := getattr(arguments, name)) is not None}
    unset = {"soc_version"} if "target" in given else set()  # The file names its own base.
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in unset}
    return arguments, defaults | given, others


def _find_gectl() -> str:
    daemon = shutil.which(os.environ.get("GED_DAEMON") or "ged")
    if found := (daemon and shutil.which(Path(daemon).with_name("gectl"))) or shutil.which("gectl"):
        return str(found)
    sys.exit("ged-plan: there is no gectl on PATH, or beside the program that GED_DAEMON names")


def _flags(given: dict[str, str], others: list[str]) -> list[str]:
    return [*(f"--{name}={value}" for name, value in given.items()), *others]


def main(words: Sequence[str] | None = None) -> int:
    """Gives gectl's exit status: 0 for a plan, 1 for a refusal and 2 for wrong usage."""
    arguments, given, others = _parse(words)
    compiler = [_find_gectl(), "compile", "--brief"]
    # With --version it only parses, so a mistyped flag is refused before the slow capture.
    check = [*compiler, *_flags(given, others), "--version"]
    if status := subprocess.run(check, stdout=subprocess.DEVNULL, check=False).returncode:
        return status
    try:
        from ged.torch import language_step
    except ModuleNotFoundError as error:
        sys.exit(f"ged-plan: {error}; install this package with its extra [plan]")
    with tempfile.TemporaryDirectory(prefix="ged-plan-") as folder:
        path = arguments.save_graph or Path(folder, f"step{_SUFFIX}")
        try:
            for output in filter(None, (path, arguments.html, arguments.output)):
                refuse_overwrite(output, [config := Path(arguments.config), config / "config.json"])
            step = language_step.capture(
                arguments.config,
                arguments.batch or max(int(given["devices"]), 1),
                arguments.sequence,
                arguments.precision,
                arguments.max_grad_norm,
            )
            with replacing(path) as file:
                file.write(step.graph.SerializeToString(deterministic=True))
        except (OSError, ValueError, InvalidArgumentError, language_step.UnsupportedError) as error:
            sys.exit(f"ged-plan: {error}")
        flags = _flags({"name": step.title, "batch_inputs": step.batch_inputs} | given, others)
        del step
        if arguments.save_graph:
            again = shlex.join(["gectl", "compile", str(path), "--brief", *flags])
            print(f"ged-plan: the graph is saved. To plan it again: {again}", file=sys.stderr)
        return subprocess.run([*compiler, *flags, "--", path], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
