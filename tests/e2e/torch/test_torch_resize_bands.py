"""Under cut H, a resize and its gradient work on each rank's band of rows."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from torch import nn

from test_torch_devices import assert_follows, ops, train
from torch_checks import classify, torch_session  # noqa: F401

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("error::ged.BuildWarning")]


class Segmenter(nn.Module):
    """One level of a U-Net, with DeepLab's resize of the scores to the image's size."""

    def __init__(self, **how):
        super().__init__()
        self.how = how
        self.first, self.second = nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 16, 3, 2, 1)
        self.scores = nn.Conv2d(32, 5, 3, padding=1)

    def forward(self, image):
        fine = self.first(image).tanh()
        coarse = nn.functional.interpolate(self.second(fine).tanh(), fine.shape[2:], **self.how)
        scores = self.scores(torch.cat([fine, coarse], 1))
        return nn.functional.interpolate(scores, image.shape[2:], **self.how)


@pytest.mark.parametrize(
    ("height", "how"),
    [
        (64, {"mode": "nearest"}),
        (65, {"mode": "nearest"}),
        (64, {"mode": "bilinear"}),
        (65, {"mode": "bilinear", "align_corners": True}),
        (70, {"mode": "bicubic"}),
    ],
)
def test_a_segmentation_network_trains_in_bands(session, height, how):
    batches = [(torch.randn(2, 3, height, 40), torch.randint(5, (2, height, 40))) for _ in range(2)]
    given = (session, Segmenter(**how), classify, batches)
    course, reference = train(*given, devices=3, cut="h"), train(*given)
    assert_follows(course, reference)
    assert "AllGather" not in ops(course.trainer)
    assert course.trainer.memory.arena < 0.6 * reference.trainer.memory.arena
