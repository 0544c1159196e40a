"""ged-plan, and what summaries and the page say of a job: its strategy, memory, step and rate."""

import html
import json
import re

import pytest

pytest.importorskip("torch")

import torch
import transformers

from browser import rendered
from ged import plan
from ged.torch import Trainer
from programs import BIN
from torch_checks import classify, labelled, mlp, sgd, torch_session  # noqa: F401

pytestmark = pytest.mark.unsanitized

WIDTH, WIDE, LAYERS, WORDS, ROWS, TOKENS = 512, 1024, 2, 1000, 8192, 32
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDE,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "vocab_size": WORDS,
}
LAYER = 4 * WIDTH * WIDTH + 3 * WIDTH * WIDE + 2 * WIDTH
PARAMETERS = LAYERS * LAYER + 2 * WORDS * WIDTH + WIDTH
JOB = ["--batch", ROWS, "--sequence", TOKENS]
ASCEND = ["--soc_version", "Ascend910B3"]
HOSTILE = '</script><img src=x onerror="document.body.remove()"> é'


def command(daemon, *words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GED_DAEMON", str(BIN / "ged"))
        return plan.main([*map(str, words), "--server", daemon.address])


@pytest.fixture(scope="module")
def job(daemon, tmp_path_factory):
    """A folder with the model's config.json, and its graph and its plan for one device."""
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    files = ["--save_graph", folder / "m.graph", "-o", folder / "m.plan"]
    assert command(daemon, *files, "--parallel", "manual", folder, *JOB, "--devices", 1) == 0
    return folder


def test_the_command_plans_the_step_that_a_trainer_would(session, gectl, job):
    config = transformers.AutoConfig.from_pretrained(job, use_cache=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        example = torch.empty(ROWS, TOKENS, dtype=torch.int64)
    optimizer = torch.optim.AdamW(model.parameters())
    given = (session, model, lambda m, x: m(input_ids=x, labels=x).loss, optimizer, example)
    trainer = Trainer(*given, autocast=torch.bfloat16, soc_version="Ascend910B3")
    assert (
        trainer.graph.plan().graph_digest == gectl.json("inspect", job / "m.plan")["graph_digest"]
    )
    estimate = trainer.estimate
    assert estimate.tokens_per_second * estimate.step_seconds == pytest.approx(ROWS * TOKENS)
    assert estimate.samples_per_second * estimate.step_seconds == pytest.approx(ROWS)
    assert sum(estimate.memory.values()) == estimate.device_bytes
    assert estimate.memory["optimizer"] == pytest.approx(8 * PARAMETERS, rel=1e-3)


def test_the_summary_and_the_page_of_a_pipeline_on_a_mesh(gectl, job, tmp_path):
    options = ["--devices=8", "--pipeline_stages=2", "--tensor_parallel=2", "--micro_batches=4"]
    page, flags = tmp_path / "m.html", [job / "m.graph", *ASCEND, *options, "--name", HOSTILE]
    summary = gectl.json("compile", *flags, "--html", page)
    mesh, estimate = summary["deployment"], summary["estimate"]
    assert [mesh[f"{axis}_parallel"] for axis in ("data", "tensor", "context")] == [2, 2, 1]
    for part in (estimate, *estimate["stages"]):
        times = [part[f"{name}_seconds"] for name in ("compute", "exposed", "bubble")]
        assert min(times) > 0
        assert sum(times) == pytest.approx(estimate["step_seconds"], rel=1e-4)
    for stage in estimate["stages"]:
        idle = 1 - sum(stage["busy_percent"]) / 6400
        assert idle == pytest.approx(stage["bubble_seconds"] / estimate["step_seconds"], abs=0.02)
    # The loop keeps a float32 sum for each weight, and Adam two moments.
    memory = estimate["memory"]
    assert memory["optimizer_bytes"] / 2 <= memory["gradient_bytes"] * 1.01
    assert memory["gradient_bytes"] < memory["optimizer_bytes"]

    text = gectl("compile", *flags, "--brief").stdout
    assert "devices   8 = 2 stages x 2 data x 2 tensor, in 4 micro-batches\n" in text
    rate = float(re.search(r"rate +([\d.]+) tokens a second", text)[1])
    assert rate == pytest.approx(estimate["tokens_per_second"], rel=1e-3)
    assert len(re.findall(r"\n +\d [#+.-]{64} +[\d.]+% bubble", text)) == 2
    shown = rendered(page, tmp_path).partition("<script")[0]
    assert f'<h1 id="name">{html.escape(HOSTILE, quote=False)}</h1>' in shown
    assert "<dt>Tensor parallel</dt><dd>2</dd>" in shown
    assert '<section id="pipeline">' in shown
    for entry in ("Backward", "Exposed traffic", "Optimiser state", "MatMul"):
        assert f"</i>{entry}" in shown


def test_the_page_of_a_long_pipeline_stays_small(gectl, job, tmp_path):
    page = tmp_path / "m.html"
    options = ["--devices=2", "--pipeline_stages=2", f"--micro_batches={ROWS}"]
    step = gectl.json("compile", job / "m.graph", *options, "--html", page)["estimate"]
    data = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])
    ends = [sum(gap + length for gap, length, *_ in spans) for spans in data["timeline"]]
    assert max(ends) == pytest.approx(1e9 * step["step_seconds"], rel=1e-4)
    assert [sum(len(span) == 3 for span in spans) for spans in data["timeline"]] == [1, 1]
    assert page.stat().st_size < 1_000_000


def test_a_model_that_does_not_fit_gets_a_page_that_says_so(gectl, job, tmp_path):
    page = tmp_path / "m.html"
    refusal = gectl.refusal("compile", job / "m.graph", "--memory_limit=1MiB", "--html", page)
    shown = rendered(page, tmp_path).partition("<script")[0]
    assert re.search(r"needs \d+ bytes", refusal)[0] in shown
    assert "<main hidden" in shown


def test_the_search_is_reported_and_its_flags_ask_for_the_same_plan(gectl, job, tmp_path):
    page, build = tmp_path / "m.html", ["compile", job / "m.graph", *ASCEND, "--devices=4"]
    summary = gectl.json(*build, "--parallel=auto", "--html", page)
    chosen, *others = summary["search"]["candidates"]
    text = gectl(*build, "--parallel=auto", "--brief").stdout
    shown = rendered(page, tmp_path).partition("<script")[0]
    assert others
    for verdict in (each["verdict"] for each in others):
        assert verdict in text
        assert f"<td>{html.escape(verdict, quote=False)}</td>" in shown
    flags = re.search(r"flags +(.*)", text)[1]
    assert sorted(re.search('id="flags">(.*?)<', shown)[1].split()) == sorted(flags.split())
    again = gectl.json(*build, *flags.split())
    assert "search" not in again
    assert again["estimate"]["step_seconds"] == chosen["step_seconds"]


def test_a_trainer_lists_its_candidates_and_takes_its_options_back(session):
    model = mlp()
    given = (session, model, classify, sgd(model), labelled(1, (8, 12))[0])
    trainer = Trainer(*given, devices=2, parallel="auto")
    chosen, *others = trainer.candidates
    assert chosen.step_seconds == pytest.approx(trainer.estimate.step_seconds)
    assert [bool(each.verdict) for each in (chosen, *others)] == [False] + [True] * len(others)
    again = Trainer(*given, devices=2, **trainer.estimate.options)
    assert (again.estimate, again.candidates) == (trainer.estimate, [])
    assert len(trainer.run(labelled(1, (8, 12)) + labelled(1, (3, 12)))) == 2
    assert len(trainer.evaluate(labelled(1, (8, 12)))) == 1


def test_the_rate_counts_every_accumulated_batch(session):
    model = mlp()
    trainer = Trainer(session, model, classify, sgd(model), labelled(1, (6, 12))[0], accumulate=5)
    estimate = trainer.estimate
    assert estimate.samples_per_second * estimate.step_seconds == pytest.approx(30)
    assert estimate.tokens_per_second == 0


@pytest.mark.parametrize(
    ("content", "words", "complaint"),
    [
        (None, [], "no such file"),
        ("{", [], "not a valid JSON"),
        ('{"model_type": "resnet"}', [], '"resnet" is no language model'),
        ('{"model_type": "gpt2"}', ["--sequence", 1025], "embeds 1024 positions"),
        ("{}", ["--html", "config.json"], "would overwrite the input"),
    ],
)
def test_what_the_command_refuses(daemon, tmp_path, monkeypatch, content, words, complaint):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(SystemExit, match=complaint):
        command(daemon, "config.json", *words)


def test_a_mistyped_flag_is_refused_before_the_model_is_read(daemon, capfd):
    assert command(daemon, "absent.json", "--tensor_paralel=2") == 2
    assert "tensor_paralel" in capfd.readouterr().err
