import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import modelrun
import numpy as np
import pytest
import torch

from models import digits

SUBTRACT = """graph(%a : Tensor, %b : Tensor):
  %y : Tensor = aten::sub(%a, %b)
  return (%y)"""

NESTED = """graph(%x : Tensor, %key : str):
  %none : NoneType = prim::Constant()
  %count : int = aten::numel(%x)
  %list : Tensor[] = prim::ListConstruct(%x, %x)
  %dict : Dict(str, Tensor[]) = prim::DictConstruct(%key, %list)
  return (%count, %none, %dict)"""

random = np.random.default_rng(0)
PRINTED = {
    "floats": random.normal(size=(2, 10)).astype("f4"),
    "doubles": random.normal(size=17),
    "halves": np.array([0.1, 2.5, 33.33], "f2"),
    "whole": np.array([[1.0, -20.0], [0.0, -0.0]], "f4"),
    "scientific": np.array([1e-5, 1.5, -1234.5678], "f4"),
    "wide exponent": np.array([1e-200, 1.25]),
    "special": np.array([np.nan, -np.inf, 1.5]),
    "only special": np.array([np.nan, np.inf]),
    "abbreviated": random.uniform(1, 9, size=(2, 40, 50)).astype("f4"),
    "long": np.arange(-5, 2000),
    "wrapped": np.arange(200).reshape(2, 2, 50),
    "bools": np.array([[True, True]]),
    "complex": np.array([1 + 2.5j, -0.125 - 3j], "c8"),
    "scalar": np.array(7),
    "empty": np.zeros((0, 2)),
}


@pytest.mark.parametrize("name", PRINTED)
def test_arrays_print_as_in_numpy(cli, name):
    array = PRINTED[name]
    printed = cli(cli.identity(), "--input", cli.save("x.npy", array))
    assert printed == f"output: {array.dtype} {list(array.shape)}\n{np.array2string(array)}\n"


@pytest.mark.parametrize(
    "words",
    [
        "--input 7.npy --input 2.npy",
        "--input b=2.npy --input a=7.npy",
        "--input 2.npy --input a=7.npy",
        "--input named.npz",
        "--input ordered.npz",
        "--input rate=1/7.npy --arg b=[2]",
    ],
)
def test_inputs_bind_by_name_or_in_order(cli, words):
    Path("rate=1").mkdir()
    for name, value in {"7.npy": 7, "2.npy": 2, "rate=1/7.npy": 7}.items():
        np.save(name, [value])
    np.savez("named.npz", b=[2], a=[7])
    np.savez("ordered.npz", arr_1=[2], arr_0=[7])
    assert cli(cli.pack(SUBTRACT), *words.split()).endswith("[5]\n")


@pytest.mark.parametrize(
    ("declared", "text", "printed"),
    [
        ("int", "-3", "-3"),
        ("float", "2", "2.0"),
        ("float", "-inf", "-inf"),
        ("bool", "true", "True"),
        ("bool", "False", "False"),
        ("str", "a=b, c", "'a=b, c'"),
        ("str", "123", "'123'"),
        ("str", '"quoted"', "'quoted'"),
        ("str", "", "''"),
        ("int?", "null", "None"),
        ("float[]", "[1, 2.5]", "[1.0, 2.5]"),
    ],
)
def test_arguments_are_json_or_bare_strings(cli, declared, text, printed):
    model = cli.pack(f"graph(%λ : {declared}):\n  return (%λ)")
    assert cli(model, "--arg", f"λ={text}") == f"output: {printed}\n"


def test_containers_and_numbers_come_from_files_and_json(cli):
    model = cli.pack(
        "graph(%rate : int, %pair : (Tensor, float), %table : Dict(str, Tensor), %ids : Dict(int, bool)):\n"
        "  return (%rate, %pair, %table, %ids)"
    )
    np.savez("rate.npz", rate=16000)
    np.savez("table.npz", k=[True])
    words = ["-i", "rate.npz", "-i", "table=table.npz", "-i", "pair.0=" + cli.save("x.npy", [np.nan]), "-a", "pair.1=2"]
    assert json.loads(cli(model, *words, "-a", 'ids={"4": true}', "--json"))["result"] == [
        16000,
        [{"dtype": "float64", "shape": [1], "data": ["nan"]}, 2.0],
        {"k": {"dtype": "bool", "shape": [1], "data": [True]}},
        {"4": True},
    ]


def test_nested_outputs_get_dotted_names(cli):
    words = [cli.pack(NESTED), "--input", cli.save("x.npy", [1, 2]), "--arg", "key=past"]
    assert cli(*words).startswith("output_0: 2\noutput_1: None\noutput_2.past.0: int64 [2]\n[1 2]\n")
    assert "name an .npz instead" in cli.error(*words, "--output", "y.npy")
    assert cli(*words, "--output", "y.npz") == ""
    saved = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert saved == {"output_0": 2, "output_2.past.0": [1, 2], "output_2.past.1": [1, 2]}


def test_names_stay_text(cli):
    key = "../\x1b[2J\x9b\u202e\n"
    words = [cli.pack(NESTED), "--input", cli.save("x.npy", [1]), "--arg", f"key={key}"]
    assert r"output_2.../\x1b[2J\u009b\u202e\x0a.0: int64" in cli(*words)
    report = cli(*words, "--json")
    assert report.isascii()
    assert list(json.loads(report)["result"][2]) == [key]
    assert "\x1b" not in cli.error(*words, "--method", key)


def test_inputs_are_cast_within_their_kind(cli):
    image = np.load(cli.digit)
    expected = cli(cli.digits, "--input", cli.digit)
    assert cli(cli.digits, "--input", cli.save("x.npy", image.astype("f8"))) == expected
    assert cli(cli.digits, "--input", cli.save("x.npy", image.astype("i8"))).startswith("output: float32 [1, 10]")
    assert cli(cli.digits, "--input", cli.digit, "--dtype", "float64").startswith("output: float64 [1, 10]")
    assert "expects float32, but found complex64" in cli.error(cli.digits, "-i", cli.save("x.npy", image.astype("c8")))
    huge = image.astype("f8")
    huge[0, 0, 2, 3] = 1e300
    assert "1e+300 at [0, 0, 2, 3] overflows" in cli.error(cli.digits, "--input", cli.save("x.npy", huge))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 1, "forward() is missing value for argument 'images'"),
        ("-i x.npy -i x.npy", 1, "Expected at most 2 argument(s) for operator 'forward', but received 3"),
        ("-i imagse=x.npy", 1, "did you mean 'images'?"),
        ("-i images=x.npy -i images=x.npy", 1, "more than once"),
        ("-i flat.npy -o y.npy", 1, "images"),
        ("-i x.npy --method froward", 1, "did you mean 'forward'?"),
        ("-i x.npy --load-ops absent.so", 1, "absent.so"),
        ("--inptu x.npy", 2, "did you mean '--input'?"),
        ("x.npy", 2, "put --input before"),
        ("--input", 2, "--input"),
        ("--arg 5", 2, "NAME=VALUE"),
        ("--dtype float17", 2, "float17"),
        ("--device tpu", 2, "tpu"),
        ("--threads -1", 2, "--threads"),
        ("--batch-size 0", 2, "positive"),
        ("--timeout nan", 2, "positive"),
        ("--memory-limit lots", 2, "--memory-limit"),
        ("-o y.txt", 2, ".npy or .npz"),
    ],
)
def test_mistakes_get_one_message(cli, words, status, message):
    np.save("x.npy", np.load(cli.digit))
    np.save("flat.npy", np.zeros(64, "f4"))
    assert message in cli.error(cli.digits, *words.split(), status=status)


def test_commands_and_help(cli):
    assert "no model was given" in cli.error(status=2)
    assert "did you mean 'inspect'?" in cli.error("inpsect", cli.digits, status=2)
    assert "modelrun model.pkg --input x.npy" in cli("--help")
    assert "--expect: the value is empty" in cli.error(cli.digits, "-i", cli.digit, "--expect", "", status=2)
    assert "--size" in cli("bench", "--help")
    assert cli("--version").startswith("modelrun 0.")
    assert cli("run", cli.digits, "-i", cli.digit) == cli("-i", cli.digit, cli.digits)


def test_a_full_standard_output_is_a_failure(cli):
    with open("/dev/full", "w") as full:
        result = cli.run(cli.digits, "--input", cli.digit, stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_limits_stop_a_runaway_model(cli):
    endless = """graph(%turns : int):
      %true : bool = prim::Constant[value=1]()
       = prim::Loop(%turns, %true)
        block0(%turn : int):
          %more : bool = aten::ge(%turns, %turn)
          -> (%more)
      return (%turns)"""
    assert "time" in cli.error(cli.pack(endless), "--arg", f"turns={2**62}", "--timeout", "0.05")
    greedy = cli.pack("graph(%sizes : int[]):\n  %y : Tensor = aten::ones(%sizes)\n  return (%y)")
    assert "memory" in cli.error(greedy, "--arg", "sizes=[1000000]", "--memory-limit", "1M")
    cli(greedy, "--arg", "sizes=[1000000]", "--memory-limit", "8M")


def test_the_demo_reads_a_seven(cli):
    assert cli(cli.digits, "--input", cli.digit, "--top", 3).splitlines()[1].endswith("seven")
    assert cli.digits.stat().st_size < 300_000


class Means(torch.nn.Module):
    def forward(self, x):
        return x.mean(1)


def test_batches_give_what_one_call_does(cli):
    images, answers = (tensor[digits.TRAINING_IMAGES :].numpy() for tensor in digits.load_images())
    cli(cli.digits, "--input", cli.save("x.npy", images), "--no-optimize", "--output", "whole.npy")
    cli(cli.digits, "--input", "x.npy", "--batch-size", 36, "--output", "parts.npy")
    np.testing.assert_allclose(np.load("parts.npy"), np.load("whole.npy"), atol=1e-4)
    assert (np.load("parts.npy").argmax(1) == answers).mean() > 0.95


def test_only_inputs_with_rows_are_split_and_only_outputs_with_rows_are_joined(cli):
    rows = cli.save("rows.npy", np.arange(10).reshape(5, 2))
    cli(cli.pack(SUBTRACT), "-i", rows, "-i", cli.save("b.npy", [0, 1]), "--batch-size", 2, "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[n, n] for n in range(0, 10, 2)]
    total = cli.pack("graph(%x : Tensor):\n  %y : Tensor = aten::sum(%x)\n  return (%y)")
    assert "along their first dimension" in cli.error(total, "--input", rows, "--batch-size", 2)


def peak_megabytes(*words):
    """A small shell starts the program, since a child's peak begins at its parent's."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-S", "-c", script, "modelrun", *map(str, words)])) / 1024


@pytest.mark.parametrize("save", [np.save, np.savez], ids=["npy", "npz"])
def test_batches_need_memory_for_one_batch(cli, save):
    modelrun.export(Means(), torch.ones(2, 10_000), "m.pkg", dynamic_shapes=[{0: torch.export.Dim("rows")}])
    rows = np.arange(4000).astype("u1")
    for name, count in (("few", 20), ("many", 4000)):
        with open(name, "wb") as file:
            save(file, np.broadcast_to(rows[:count, None], (count, 10_000)).copy())
    few, many = (peak_megabytes("m.pkg", "-i", name, "--batch-size", 16, "-o", "y.npy") for name in ("few", "many"))
    assert many < few + 10 and np.load("y.npy").tolist() == rows.tolist()


@pytest.mark.parametrize("array", [np.asfortranarray, lambda x: x.astype(">u2")], ids=["fortran", "swapped"])
def test_large_arrays_of_any_layout_are_split(cli, array):
    values = array(np.arange(600_000).reshape(600, -1) % 60_000)
    np.savez_compressed("x.npz", values)
    cli(cli.identity(), "--input", "x.npz", "--batch-size", 256, "--output", "y.npy")
    assert np.array_equal(np.load("y.npy"), values)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_ranking_many_rows_needs_no_memory_for_each(cli, flags):
    words = [cli.identity(), "--top", 1, *flags, "--input"]
    few, many = (peak_megabytes(*words, cli.save("x.npy", np.ones((rows, 4), "f4"))) for rows in (2, 30_000))
    assert many < few + 10


@pytest.mark.parametrize("save", [np.save, np.savez_compressed], ids=["npy", "npz"])
def test_an_input_may_be_a_pipe(cli, save):
    values, contents = np.arange(300_000.0), io.BytesIO()
    save(contents, values)
    command = ["modelrun", cli.identity(), "--input", "/dev/stdin", "--output", "y.npy"]
    subprocess.run(command, input=contents.getvalue(), check=True)
    assert np.array_equal(np.load("y.npy"), values)
    for bad in (contents.getvalue()[:-50], b"", b"some text"):
        result = subprocess.run(command, input=bad, capture_output=True, check=False)
        assert result.returncode == 1 and b"cannot read '/dev/stdin'" in result.stderr


@pytest.mark.parametrize("labels", ['[\n"a",\n"b",]', '{"0": "a",\n"1": "b",\n}', "{0: 'a',\n 1: 'b',\n 2: 'c'}"])
def test_broken_json_is_not_taken_for_lines_of_labels(cli, labels):
    Path("labels").write_text(labels)
    assert "not valid JSON: parse error at line" in cli.error(
        cli.identity(), "-a", "x=[1.0, 2, 3]", "--labels", "labels"
    )


def test_progress_shows_on_a_terminal(cli):
    reader, terminal = pty.openpty()
    cli.run(cli.identity(), "--input", cli.save("x.npy", np.zeros(9)), "--batch-size", 2, stderr=terminal)
    assert b"] 0/9" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


@pytest.mark.parametrize(
    "labels",
    [
        "a\r\nb\r\nc\r\n",
        "[PAD]\nb\nc",
        '\ufeff["a", "b", "c"]',
        '{"id2label": {"2": "c", "0": "a", "1": "b"}}',
        '{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}',
    ],
)
def test_top_classes(cli, labels):
    Path("labels").write_text(labels)
    scores = cli.save("x.npy", [np.log([1, 5, 2]), [0.5, 0.2, 0.3]])
    top = json.loads(cli(cli.identity(), "--input", scores, "--top", 2, "--labels", "labels", "--json"))["top"]
    assert [[entry["label"].replace("[PAD]", "a") for entry in row] for row in top] == [["b", "c"], ["a", "c"]]
    assert [row[0]["probability"] for row in top] == pytest.approx([5 / 8, 0.5])
    assert "3 label(s), but the model scores 2" in cli.error("model.pkg", "-a", "x=[1.0, 2]", "--labels", "labels")


@pytest.mark.parametrize(
    ("actual", "expected", "flags", "message"),
    [
        ([1.0, np.nan, np.inf], [1.00001, np.nan, np.inf], "", None),
        ([1.0, 2.0], [1.0, 2.1], "", "differs in 1 of 2 elements, first at [1]: 2.0 where 2.1 was expected"),
        ([1.0, 2.0], [1.0, 2.1], "--rtol 0.1", None),
        ([np.nan], [1.0], "--atol 1e9", "differs"),
        ([1.0], [np.inf], "", "differs"),
        ([2**53 + 1], [2**53], "", "differs"),
        ([1.0], [[1.0]], "", "has shape [1], but [1, 1] was expected"),
    ],
)
def test_expect(cli, actual, expected, flags, message):
    words = [cli.identity(), "-i", cli.save("x.npy", actual), "--expect", cli.save("y.npy", expected), *flags.split()]
    assert message in cli.error(*words) if message else cli(*words).startswith("output matches")


def test_profile(cli):
    report = json.loads(cli(cli.digits, "--input", cli.digit, "--profile", "trace.json", "--json"))["profile"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(row["calls"] for row in report["operators"]) == len(events)
    assert sum(event["dur"] for event in events) == pytest.approx(1000 * report["total_ms"])
    assert "classifier" in [row["name"] for row in report["submodules"]]
    assert any(row["kernel"] and row["gflop_per_s"] for row in report["operators"])
    assert "GFLOP/s" in cli(cli.digits, "--input", cli.digit, "--profile", "trace.json")


def test_exported_containers_are_bound_cast_split_and_generated(cli):
    class Lookup(torch.nn.Module):
        def forward(self, batch, scale, offsets):
            return {"sum": batch["ids"] * scale + batch["bytes"] + offsets[0], "nothing": None}

    rows = torch.export.Dim("rows")
    example = {"ids": torch.ones(3, 2, dtype=torch.int32), "bytes": torch.ones(3, 2, dtype=torch.uint8)}
    shapes = ({"ids": {0: rows}, "bytes": {0: rows}}, None, (None,))
    modelrun.export(Lookup(), (example, 10, (torch.ones(2),)), "m.pkg", dynamic_shapes=shapes)

    np.savez("batch.npz", bytes=np.ones((2, 2), "u1"), ids=[[1, 2], [3, 4]])
    words = ["m.pkg", "--arg", "scale=10", "--input", "offsets.0=" + cli.save("offsets.npy", [0.5, 0.25])]
    cli(*words, "--input", "batch=batch.npz", "--batch-size", 1, "--output", "y.npy")
    assert np.load("y.npy").tolist() == [[11.5, 21.25], [31.5, 41.25]]

    np.savez("batch.npz", bytes=np.ones((1, 2), "u1"), ids=[[1, 2**31]])
    assert "'batch.ids' expects int32, but its int64 value 2147483648" in cli.error(*words, "-i", "batch=batch.npz")
    np.savez("batch.npz", bytes=[[1, 1]], ids=[[1, 2]])
    assert "expects uint8, but found int64" in cli.error(*words, "--input", "batch=batch.npz")
    assert "int32[7, 2]" in cli("bench", "m.pkg", "--size", "rows=7", "--runs", 1)
