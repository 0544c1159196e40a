"""The PyTorch frontend, which runs a model's steps in the ged daemon.

`Trainer` compiles a whole training step, optimiser included, and keeps the loop and the weights in
the daemon. `torch.compile(backend="ged")` needs no other change to a script, but sends tensors with
each call. Both trace the model into ATen ops (`tracing`), and translate those to ged's operators
(`lowering`).
"""

from ged.torch.errors import UnsupportedError
from ged.torch.estimate import Candidate, Estimate
from ged.torch.loop import Step
from ged.torch.trainer import Memory, Trainer

__all__ = ["Candidate", "Estimate", "Memory", "Step", "Trainer", "UnsupportedError"]
