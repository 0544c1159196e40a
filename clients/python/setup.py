"""Generates ged.v1 from the repository's schemas before anything is built."""

from pathlib import Path

from grpc_tools import protoc
from setuptools import setup

HERE = Path(__file__).resolve().parent
SCHEMAS = HERE.parent.parent / "proto"
STUBS = HERE / "src/ged/v1"


def generate(*arguments: str) -> None:
    if protoc.main(["protoc", f"-I{SCHEMAS}", *arguments]):
        raise SystemExit("protoc failed")


if not (HERE / "PKG-INFO").exists():  # A source distribution has its stubs, and no schemas.
    STUBS.mkdir(exist_ok=True)
    (STUBS / "__init__.py").write_text('"""The messages of the service."""\n')
    ours = sorted(map(str, SCHEMAS.glob("ged/v1/*.proto")))
    generate(f"--python_out={HERE}/src", f"--pyi_out={HERE}/src", *ours)
    # Not modules, whose messages would clash with those of the onnx and torchair packages.
    generate(f"-o{STUBS}/models.desc", "onnx/onnx.proto", "ge/ge_ir.proto")

setup()
