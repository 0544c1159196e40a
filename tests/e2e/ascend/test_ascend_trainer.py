"""PyTorch training through the double of CANN follows training on the host back end."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from torch import nn

from ascend import Ascend, host_ops
from test_torch_devices import assert_follows, images, texts, train
from test_torch_models import gpt2, own_loss
from torch_checks import (
    adam,
    classify,
    sgd,
    smooth_cnn,
    torch_session,  # noqa: F401
)

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def ascend(tmp_path_factory):
    with Ascend(tmp_path_factory.mktemp("ascend")) as running:
        yield running


def pooled_cnn():
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1, groups=3), nn.MaxPool2d(2), smooth_cnn())


JOBS = {
    "cnn": (pooled_cnn, classify, images, sgd, "aclnnConvolutionBackward"),
    "gpt2": (gpt2, own_loss, texts, adam, "aclnnLayerNorm"),
}


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("name", JOBS)
def test_a_trainer_follows_the_host(ascend, session, name, devices):
    make_model, step, make_batches, optimizer, call = JOBS[name]
    model, batches, before = make_model(), make_batches(4), ascend.calls()
    with ascend.client.session() as device:
        course = train(device, model, step, batches, optimizer, devices=devices)
        assert_follows(course, train(session, model, step, batches, optimizer))
        assert host_ops(course.trainer.graph) == set()
    assert (ascend.calls() - before)[call]
    assert ascend.ask()["broken"] == []
