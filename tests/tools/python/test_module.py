"""modelrun.Module."""

import copy
import gc
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import modelrun
import numpy as np
import pytest
import torch
from exporting import exported, fresh_path, module_of
from modelrun.converter.builder import PackageBuilder
from torch import nn

X = np.ones(2, np.float32)
# Each is the body of a method that takes an int, %n, and returns an int.
BODIES = {
    "spin": """
  %yes : bool = prim::Constant[value=1]()
   = prim::Loop(%n, %yes)
    block0(%turn : int):
       = prim::SetAttr[name="turns"](%self, %turn)
      -> (%yes)""",
    "allocate": """
  %sizes : int[] = prim::ListConstruct(%n)
  %none : NoneType = prim::Constant()
  %noise : Tensor = aten::rand(%sizes, %none, %none, %none, %none)""",
    "talk": """
  %text : str = prim::Constant[value="careful"]()
  %level : int = prim::Constant[value=2]()
   = prim::Print(%text, %n)
   = aten::warn(%text, %level)""",
}


@pytest.fixture(scope="module")
def path():
    def forward(self, x):
        self.total += x
        return {"y": self.layer(x), "total": self.total, "weight": self.layer.weight.t()}

    return exported(module_of(forward, layer=nn.Linear(2, 2), total=torch.zeros(2)), X)


@pytest.fixture
def loaded(path):
    return modelrun.load(path)


@pytest.fixture(scope="module")
def worker():
    package, path = PackageBuilder(), fresh_path()
    package.add_class("tests.Worker", attributes=[("turns", "int", "plain")], methods=list(BODIES))
    root = package.make_object("tests.Worker")
    package.set_attribute(root, "turns", 0)
    package.set_root(root)
    for name, body in BODIES.items():
        graph = f"graph(%self : tests.Worker, %n : int):{body}\n  return (%n)\n"
        package.add_function(f"tests.Worker.{name}", f"{name}(tests.Worker self, int n) -> int", graph)
    package.write(path)
    return modelrun.load(path)


def test_running_needs_no_torch(path):
    program = (
        "import sys, numpy, modelrun; modelrun.load(sys.argv[1])(numpy.ones(2, 'f')); assert 'torch' not in sys.modules"
    )
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_python_can_exit_while_daemon_threads_are_calling(path):
    program = """if True:
        import sys, threading, numpy, modelrun
        module, started = modelrun.load(sys.argv[1]), threading.Semaphore(0)
        def serve():
            while True:
                module(numpy.ones(2, "f"))
                started.release()
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(100):
            started.acquire()
    """
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_results_are_the_callers_own(path):
    loaded = modelrun.load(path)
    first = loaded(X)
    expected = copy.deepcopy(first)
    for array in first.values():
        array[...] = 99
    second = loaded(X)
    del loaded
    gc.collect()
    assert second["total"].tolist() == [2, 2]
    assert np.array_equal(second["y"], expected["y"]) and np.array_equal(second["weight"], expected["weight"])


def test_parameters_change_only_by_assignment(loaded):
    for array in (loaded.layer.weight, loaded.total, *loaded.parameters(), dict(loaded.named_buffers())["total"]):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    loaded(X)
    weight = np.eye(2, dtype=np.float32)
    loaded.layer.weight, loaded.layer.bias = weight, np.zeros(2, np.float32)
    weight[...] = 5
    assert loaded(X)["y"].tolist() == [1, 1]
    torch.from_dlpack(loaded.to("bfloat16").layer.weight).zero_()
    assert np.asarray(loaded.layer.weight).tolist() == [[1, 0], [0, 1]]


def test_attributes(loaded):
    assert {"forward", "layer", "total", "to"} <= set(dir(loaded))
    assert loaded.method_names() == ["forward"] and "Tensor x" in loaded.forward.schema
    assert not hasattr(loaded, "absent")
    with pytest.raises(modelrun.Error, match="absent"):
        loaded.absent = 1


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype("f8"), torch.float64])
def test_ways_to_name_a_dtype(loaded, dtype):
    assert loaded.to(dtype) is loaded and loaded.dtype == "float64"
    assert loaded(X.astype(np.float64))["y"].dtype == np.float64


def test_errors_leave_the_module_usable(loaded):
    for args, message in (
        ((X, X), r"^Expected at most 2 argument\(s\) for operator 'forward', but received 3 argument\(s\)"),
        ((3,), r"^forward\(\) Expected a value of type 'Tensor' for argument 'x' but instead found type 'int'"),
        ((), r"^forward\(\) is missing value for argument 'x'"),
    ):
        with pytest.raises(modelrun.Error, match=message):
            loaded(*args)
    with pytest.raises(modelrun.Error, match="float33"):
        loaded.to("float33")
    assert loaded(X)["total"].tolist() == [1, 1]


def test_pickles_and_copies_keep_state(loaded):
    loaded.to("float64")(X.astype(np.float64))
    restored, layer = pickle.loads(pickle.dumps((loaded, loaded.layer)))
    assert (restored.dtype, restored.total.tolist()) == ("float64", [1, 1])
    assert np.array_equal(layer.weight, loaded.layer.weight)
    assert copy.deepcopy(loaded).total.tolist() == [1, 1]


def test_threads_take_turns_with_state(loaded):
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: (loaded(X.copy())["total"][0], loaded.parameters())[0], range(400))
    assert sorted(totals) == list(range(1, 401))


def test_limits(worker):
    with pytest.raises(modelrun.Error, match="time"):
        worker.run_method("spin", [2**62], timeout=0.01)
    with pytest.raises(modelrun.Error, match="memory"):
        worker.run_method("allocate", [2**24], memory_limit=2**20)
    assert worker.run_method("allocate", kwargs={"n": 4}, memory_limit=2**20) == 4


def test_another_thread_can_interrupt_a_call(worker):
    """The timer's thread runs only if the call lets go of the GIL."""
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            worker.spin(2**62)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert worker.spin(3) == 3


def test_text_goes_through_python(worker, capsys):
    with pytest.warns(UserWarning, match="careful"):
        worker.talk(3)
    assert capsys.readouterr().out == "careful 3\n"
