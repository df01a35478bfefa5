import json
import os
import platform
import shutil
from pathlib import Path

import torch
from exporting import exported

from models import digits


def test_inspect(cli):
    report = json.loads(cli("inspect", cli.digits, "--json", "--depth", 1))
    model = digits.Digits()
    assert report["module"]["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert [(child["name"], child["children"]) for child in report["module"]["children"]] == [
        ("features", []),
        ("classifier", []),
    ]
    assert report["methods"][0]["inputs"][0]["shape"] == ["batch", 1, 8, 8]
    assert json.loads(report["metadata"]["labels"]) == digits.LABELS
    text = cli("inspect", cli.digits)
    assert "images: float32 [batch, 1, 8, 8]" in text
    assert "aten::conv2d" in text


def test_inspect_counts_a_tied_parameter_once_and_shows_every_method(cli):
    text = cli("inspect", cli.version_1)
    assert ", 4 parameters" in text
    assert "forward(x: Tensor, turns: int = 1, *, negate: bool = False) -> Tensor" in text
    assert "count(word: str)" in text


def test_a_package_with_a_missing_operator_can_be_inspected_but_not_run(cli):
    Path("graph.ir").write_text("graph(%x : Tensor):\n  %y : Tensor = custom::absent(%x)\n  return (%y)")
    assert "--load-ops to get past custom::absent" in cli.run("pack", "graph.ir", "-o", "m.pkg").stderr
    assert json.loads(cli("inspect", "m.pkg", "--json"))["missing_operators"] == ["custom::absent"]
    assert "custom::absent" in cli.error("verify", "m.pkg")


def test_drawing_shows_blocks_and_escapes_text(cli):
    dot = cli("inspect", cli.version_1, "--dot")
    assert dot.count("subgraph cluster") == 3
    cli("inspect", cli.version_1, "--graph", "model.dot")
    assert Path("model.dot").read_text() == dot
    model = cli.pack(
        'graph():\n  %s : str = prim::Constant[value="\\"]&"]()\n  %n : int = aten::len(%s)\n  return (%n)'
    )
    assert r"""'\"]&amp;'""" in cli("inspect", model, "--dot")


def test_other_formats_go_through_graphviz(cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{Path(shutil.which('modelrun')).parent}")
    Path("dot").write_text('#!/bin/sh\nread -r line\necho "$1 $line"\ntest "$1" = -Tsvg\n')
    Path("dot").chmod(0o755)
    cli("inspect", cli.digits, "--graph", "model.svg")
    assert Path("model.svg").read_text() == "-Tsvg digraph model {\n"
    assert "could not draw" in cli.error("inspect", cli.digits, "--graph", "model.bad")


def test_bench_shows_each_precisions_error_beside_its_speed(cli):
    model = exported(torch.nn.Linear(256, 64).eval(), torch.ones(4, 256), check=False)
    report = json.loads(cli("bench", model, "--each-precision", "--runs", 2, "--json"))
    assert list(report) == ["highest", "high", "medium"]
    assert report["highest"]["error"] == 0
    assert (report["high"]["error"] > 0) == (platform.machine() == "x86_64")
    assert report["high"]["error"] < 1e-3
    assert "1.00x" in cli("bench", model, "--each-precision", "--runs", 2)


def test_bench_generates_what_it_is_not_given(cli):
    report = json.loads(cli("bench", cli.digits, "--size", "batch=5", "--runs", 4, "--json"))
    assert report["runs"] == 4
    assert "[5, 1, 8, 8]" in report["inputs"]["images"]
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"] <= report["max_ms"]
    assert "median" in cli("bench", cli.digits, "--input", cli.digit, "--seconds", 0.01)
    assert "did you mean 'batch'?" in cli.error("bench", cli.digits, "--size", "bacth=5")


def test_ops(cli):
    assert "aten::relu(Tensor self) -> Tensor\n" in cli("ops")
    assert all("conv" in row["name"] for row in json.loads(cli("ops", "conv", "--json")))
    assert "did you mean 'softmax'?" in cli.error("ops", "sofmtax")


def test_ir_prints_packages_and_reformats_text(cli):
    text = cli("ir", cli.version_1, "--method", "forward")
    assert "prim::CallMethod" in text
    assert "prim::CallMethod" not in cli("ir", cli.version_1, "--optimized")
    assert len(json.loads(cli("ir", cli.version_1, "--json"))) == 3
    Path("graph.ir").write_text(text)
    assert cli("ir", "graph.ir") == text


def test_pack(cli):
    assert cli(cli.pack("graph(%x.1 : int, %0 : int):\n  return (%0, %x.1)"), "-a", "x=1", "-a", "arg2=2") == (
        "output_0: 2\noutput_1: 1\n"
    )
    assert cli(cli.pack("graph(%self : my.Model):\n  return ()")) == "output: None\n"
    Path("graph.ir").write_text("graph():\n  return (%undefined)")
    assert "cannot parse 'graph.ir'" in cli.error("pack", "graph.ir", "-o", "bad.pkg")
    assert "-o MODEL" in cli.error("pack", "graph.ir", status=2)
