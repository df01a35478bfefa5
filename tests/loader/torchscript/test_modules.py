"""Module trees: state, methods, containers, hooks, modes, traces and files."""

import enum
import subprocess
import sys
from typing import NamedTuple

import modelrun
import pytest
import torch
from scripting import assert_same, both_ways, check_calls, reloaded
from torch import Tensor, nn

X = torch.linspace(-1, 1, 8).reshape(2, 4)


class Level(enum.Enum):
    LOW = 0.5
    HIGH = 4.0


class Bounds(NamedTuple):
    low: float
    high: Tensor


class Tally:
    def __init__(self, count: int):
        self.count = count


class Stateful(nn.Module):
    bounds: Bounds
    seen: list[Tensor]
    last: Tensor | None

    def __init__(self):
        super().__init__()
        self.register_buffer("counter", torch.tensor(5))
        self.bounds = Bounds(-0.5, torch.tensor(0.5))
        self.level = Level.HIGH
        self.tally = Tally(2)
        self.names = {"a": [1, 2], "λ": [3]}
        self.device = torch.device("cpu")
        self.seen = []
        self.last = None

    def forward(self, x: Tensor, scale: float = 2.0, shift: Tensor = X[0], sizes: tuple[int, str] = (1, 'a"\n')):
        self.counter += 1
        self.tally.count += sizes[0]
        self.seen.append(x.sum())
        previous = self.last
        self.last = x.to(self.device)
        y = torch.minimum(x.clamp(min=self.bounds.low), self.bounds.high) * scale * self.level.value + shift
        return y, previous, self.counter.clone(), self.tally.count, len(self.seen), sizes[1]

    @torch.jit.export
    def reset(self, key: str = "λ"):
        self.seen.clear()
        self.last = None
        self.level = Level.LOW
        self.names[key].append(4)
        return self.names, self.bounds


@pytest.mark.parametrize("from_file", [False, True])
def test_state_and_defaults(from_file, tmp_path):
    module = torch.jit.script(Stateful().eval())
    calls = [("forward", X), ("forward", -X, 3.0, X[1]), ("reset",), ("forward", X), ("reset", "a")]
    check_calls(reloaded(module) if from_file else module, tmp_path, calls, reference=Stateful())


@pytest.mark.parametrize("live", [False, True])
def test_an_enum_is_passed_by_name_or_as_it_came_back(live, tmp_path):
    class Chooser(nn.Module):
        def forward(self, level: Level = Level.HIGH):
            return level, level.value

    program = torch.jit.script(Chooser())
    for module in both_ways(program if live else reloaded(program), tmp_path):
        assert [module()[1], module("LOW")[1], module(module("LOW")[0])[1]] == [4.0, 0.5, 0.5]
        with pytest.raises(modelrun.Error, match="KeyError: 'MEDIUM'"):
            module("MEDIUM")


def test_clones_have_their_own_state(tmp_path):
    for module in both_ways(torch.jit.script(Stateful().eval()), tmp_path):
        module(X)
        twin = module.clone()
        assert [each(X)[3:5] for each in (module, module, twin)] == [(4, 2), (5, 3), (4, 2)]


def test_a_file_converts_where_its_classes_are_unknown(tmp_path):
    torch.jit.script(Stateful().eval()).save(tmp_path / "old.pt")
    command = [sys.executable, "-m", "modelrun.converter", tmp_path / "old.pt", "-o", tmp_path / "m.pkg"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert_same(modelrun.load(tmp_path / "m.pkg")(X), Stateful()(X))


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Containers(nn.Module):
    last: Layer

    def __init__(self):
        super().__init__()
        shared = nn.Linear(4, 4)
        self.layers = nn.ModuleList([shared, nn.Tanh(), nn.Linear(4, 4, bias=False), shared])
        self.named = nn.ModuleDict({"größe": nn.ReLU(), "two words": nn.Linear(4, 4)})
        self.last = nn.Sigmoid()

    def forward(self, x: Tensor, index: int, key: str):
        for layer in self.layers:
            x = layer(x)
        by_index: Layer = self.layers[index]
        by_key: Layer = self.named[key]
        results = {name: each(x) for name, each in self.named.items()}
        return by_index.forward(x), by_key.forward(x), self.last.forward(x), results


def test_containers_and_interfaces(tmp_path):
    eager = Containers().eval()
    calls = [("forward", X, 1, "größe"), ("forward", X, -2, "two words")]
    for module in check_calls(torch.jit.script(eager), tmp_path, calls, reference=eager):
        assert [name for name, _ in module.named_parameters()] == [name for name, _ in eager.named_parameters()]
        assert_same(module.get_submodule("layers.2")(X), eager.layers[2](X))
        with pytest.raises(modelrun.Error, match="IndexError"):
            module(X, 4, "größe")
        with pytest.raises(modelrun.Error, match="KeyError: 'training'"):
            module(X, 0, "training")


def double_input(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] * 2


def add_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0]


def only_look(module, inputs: tuple[Tensor], output: Tensor) -> None:
    assert output.dim() == 2


def test_forward_hooks(tmp_path):
    eager = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval()
    for module in (eager, eager[0]):
        module.register_forward_pre_hook(double_input)
        module.register_forward_hook(add_input)
        module.register_forward_hook(only_look)
    for module in both_ways(torch.jit.script(eager), tmp_path):
        assert_same(module(X), eager(X))


class Trainable(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())

    @torch.jit.unused
    def log(self, x: Tensor) -> None:
        print(x)

    def loss(self, x: Tensor):
        self.log(x)
        return torch.linalg.matrix_exp(x.t() @ x).to_sparse()

    def forward(self, x: Tensor):
        x = self.body(x)
        return self.loss(x) if self.training else x


@pytest.mark.filterwarnings("ignore:A call that reaches")
def test_training_branches_do_not_block_an_eval_module(tmp_path):
    check_calls(torch.jit.script(Trainable().eval()), tmp_path, [("forward", X)])


def test_a_python_call_is_named_with_its_line(tmp_path):
    class Logging(nn.Module):
        @torch.jit.ignore
        def log(self, x: Tensor) -> None:
            print(x)

        def forward(self, x: Tensor):
            self.log(x)

    line = Logging.forward.__code__.co_firstlineno + 1
    with pytest.raises(modelrun.Error, match=rf"(?s)torch.jit.unused.*'log'.*test_modules.py\", line {line}"):
        modelrun.convert(torch.jit.script(Logging()), tmp_path / "m.pkg")
    assert not list(tmp_path.iterdir())


def test_a_missing_operator_is_named_with_its_line(tmp_path):
    def sparse(x: Tensor):
        return x.to_sparse()

    with pytest.raises(modelrun.Error, match=rf"aten::to_sparse.*test_modules.py:{sparse.__code__.co_firstlineno + 1}"):
        both_ways(torch.jit.script(sparse), tmp_path)


def test_autocast_runs_only_where_it_does_nothing(tmp_path):
    def harmless(x: Tensor):
        with torch.autocast("cpu", enabled=False):
            return x @ x.t()

    def narrowing(x: Tensor):
        with torch.autocast("cpu"):
            return x @ x.t()

    check_calls(torch.jit.script(harmless), tmp_path, [("forward", X)], reference=harmless)
    for module in both_ways(torch.jit.script(narrowing), tmp_path):
        with pytest.raises(modelrun.Error, match="autocast for the CPU"):
            module(X)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4)], ids=["dropout", "batch norm"])
@pytest.mark.parametrize("traced", [False, True])
def test_a_layer_in_training_mode_is_refused(layer, traced, tmp_path):
    module = nn.Sequential(nn.Linear(4, 4), nn.Sequential(layer)).train()
    program = torch.jit.trace(module, X, check_trace=False) if traced else torch.jit.script(module)
    for loaded in both_ways(program, tmp_path):
        with pytest.raises(modelrun.Error, match=r"(?s)training mode.*eval\(\).*submodule 1\.0"):
            loaded(X)
        if not traced:
            assert_same(loaded.eval()(X), module.eval()(X))


def test_training_mode_is_harmless_without_such_layers(tmp_path):
    check_calls(torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.0))), tmp_path, [("forward", X)])


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2))
        self.head = nn.Linear(8, 5)

    def forward(self, x: Tensor):
        y = nn.functional.interpolate(self.features(x), scale_factor=2.0, mode="bilinear")
        y = nn.functional.adaptive_avg_pool2d(y, 1).view(x.size(0), -1)
        steps = torch.arange(x.size(0) * 2, device=x.device)[::2] / 4
        return self.head(y) / 3 + steps[:, None] + torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])


MAKERS = {
    "scripted": torch.jit.script,
    "traced": lambda module: torch.jit.trace(module, torch.ones(2, 3, 8, 8)),
    "frozen": lambda module: torch.jit.freeze(torch.jit.script(module)),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("from_file", [False, True])
def test_each_way_of_making_a_module(maker, from_file, tmp_path):
    eager = Network().eval()
    program = MAKERS[maker](eager)
    program = reloaded(program) if from_file else program
    check_calls(program, tmp_path, [("forward", torch.randn(2, 3, 8, 8)), ("forward", torch.randn(3, 3, 6, 10))])


def test_a_traced_number_promotes_as_a_number(tmp_path):
    counts = torch.arange(3, dtype=torch.int32)
    halve = nn.Module()
    halve.forward = lambda x: x * 0.5
    check_calls(torch.jit.trace(halve, counts), tmp_path, [("forward", counts)], reference=halve)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.own = nn.Linear(4, 4, bias=False)

    def forward(self, x: Tensor):
        return self.own(self.inner(x))


def test_classes_of_one_name_from_two_files(tmp_path):
    inner = reloaded(torch.jit.script(Wrapper(nn.Linear(4, 4)).eval()))
    check_calls(torch.jit.script(Wrapper(inner).eval()), tmp_path, [("forward", X)])


class BeamSearch(nn.Module):
    def __init__(self, vocabulary=12, width=16):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.encoder = nn.LSTM(width, width, batch_first=True)
        self.cell = nn.GRUCell(width, width)
        self.output = nn.Linear(width, vocabulary)

    def forward(self, source: Tensor, beams: int = 3, longest: int = 8, end: int = 1):
        memory, (state, _cell) = self.encoder(self.embedding(source)[None])
        live: list[tuple[float, list[int], Tensor]] = [(0.0, [0], state[0])]
        finished: list[tuple[float, list[int]]] = []
        while len(live) > 0 and len(finished) < beams:
            last = torch.tensor([each[1][-1] for each in live])
            states = self.cell(self.embedding(last), torch.cat([each[2] for each in live]))
            context = (states @ memory[0].t()).softmax(-1) @ memory[0]
            scores = (4 * self.output(states + context)).log_softmax(-1) + torch.tensor([each[0] for each in live])[
                :, None
            ]
            best, places = scores.flatten().topk(beams)
            following: list[tuple[float, list[int], Tensor]] = []
            for score, place in zip(best, places):  # noqa: B905
                beam, token = divmod(int(place), scores.size(1))
                tokens = live[beam][1] + [token]
                if token == end or len(tokens) == longest:
                    finished.append((float(score) / len(tokens), tokens))
                    continue
                following.append((float(score), tokens, states[beam : beam + 1]))
            live = following
        return [each[1] for each in finished], torch.tensor([each[0] for each in finished])


def test_beam_search(tmp_path):
    calls = [("forward", torch.randint(12, (length,)), beams) for length, beams in ((5, 3), (9, 1), (2, 5))]
    check_calls(torch.jit.script(BeamSearch().eval()), tmp_path, calls)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(4, 4, bidirectional=True)
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor):
        packed, _ = self.recurrent(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        y = nn.utils.rnn.pad_packed_sequence(packed)[0].transpose(0, 1)
        return self.transformer(y, y, tgt_key_padding_mask=torch.arange(y.size(1)) >= lengths[:, None])


def test_an_encoder_gives_zeros_at_padded_positions(tmp_path):
    eager = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.arange(5) >= torch.tensor([[2], [5], [3]])
    with torch.no_grad():
        calls = [("forward", torch.randn(3, 5, 8), None, mask) for mask in (padding, padding.flip(1), None)]
        check_calls(torch.jit.script(eager), tmp_path, calls, reference=eager)


def test_pytorchs_sequence_layers(tmp_path):
    calls = [("forward", torch.randn(5, 3, 4), torch.tensor([2, 5, 3]))]
    check_calls(torch.jit.script(Sequences().eval()), tmp_path, calls)
