"""The exception for a model, step or optimiser that the PyTorch frontend cannot reproduce.

It is raised in the script's process, in place of a result that would differ from eager PyTorch's.
The daemon's own refusals are the other subclasses of `ged.Error`.
"""

import ged


class UnsupportedError(ged.UnimplementedError):
    """The model, step or optimiser does something that ged cannot reproduce."""
