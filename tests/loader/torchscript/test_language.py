"""Functions that Python, TorchScript's interpreter and the runtime must all agree on."""

import cmath
import copy
import enum
import math
import subprocess
import warnings
from typing import Any, NamedTuple

import modelrun
import pytest
import torch
from scripting import assert_same, both_ways, check_calls
from torch import Tensor

CASES = []
X = torch.arange(6.0).reshape(2, 3)


def case(*calls, interpreter=True):
    """`interpreter=False` is for where TorchScript departs from Python."""

    def add(function):
        CASES.append(pytest.param(function, calls, interpreter, id=function.__name__))
        return function

    return add


class Point(NamedTuple):
    x: int
    weights: Tensor


class Colour(enum.Enum):
    RED = 1
    GREEN = 5


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


class Account:
    def __init__(self, balance: int):
        self.balance = balance
        self.history: list[int] = []

    def add(self, amount: int = 3) -> int:
        self.balance += amount
        self.history.append(amount)
        return self.balance

    def __lt__(self, other: "Account") -> bool:
        return self.balance < other.balance

    @staticmethod
    def fee(amount: int) -> int:
        return amount // 10

    @property
    def doubled(self) -> int:
        return 2 * self.balance


class Logged:
    def __init__(self, log: list[str]):
        self.log = log

    def __enter__(self) -> int:
        self.log.append("enter")
        return 7

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.log.append("exit")


@torch.jit.interface
class Figure:
    def area(self, scale: float) -> float:
        pass


class Square:
    def __init__(self, side: float):
        self.side = side

    def area(self, scale: float) -> float:
        return scale * self.side * self.side


class Disc:
    def __init__(self, radius: float):
        self.radius = radius

    def area(self, scale: float) -> float:
        return scale * math.pi * self.radius**2


def scaled(x: Tensor, by: float = 2.0, plus: int = 0) -> Tensor:
    return x * by + plus


@case((0,), (7,), (30,))
def loops_with_exits(n: int):
    total = 0
    for i in range(n):
        if i % 2 == 0:
            continue
        if i > 20:
            break
        j = 0
        while True:
            j += 1
            if j * j > i:
                break
        total += j
        if total == 5:
            return -i
    return total


@case((10, -3, -4), (0, 0, 1), (2, 9, 3))
def ranges(start: int, stop: int, step: int):
    return [i * i for i in range(start, stop, step)]


@case((5,))
def loop_carried_values_swap(n: int):
    a, b, c = 1, 2, 3
    for _ in range(n):
        a, b, c = b, c, a
    return a, b, c


@case((-9, 4), (9, -4), (7, 2))
def int_arithmetic(a: int, b: int):
    return (
        a + b,
        a - b,
        a * b,
        a / b,
        a // b,
        a % b,
        -a,
        abs(a),
        min(a, b),
        max(a, b),
        a & b,
        a | b,
        a ^ b,
        a << 2,
        a >> 1,
        divmod(a, b),
    )


@case((-9.5, 4), (0.25, -3))
def mixed_arithmetic(a: float, b: int):
    return a + b, b - a, a * b, b / a, a // b, a % b, a**b, a < b, b <= a, a == b, int(a), float(b), bool(a), abs(a)


@case((0.3,), (0.99,))
def math_module(x: float):
    rounded = math.floor(-x), math.ceil(x), math.gcd(12, 18), math.factorial(5)
    pairs = math.atan2(x, 2), math.fmod(7, x), math.copysign(x, -1), math.log(x, 3), math.frexp(x), math.modf(x)
    return math.exp(x), math.log(x), math.sin(x), math.cos(x), math.tan(x), math.sqrt(x), math.erf(x), rounded, pairs


@case((1 + 2j, 0.5))
def complex_numbers(z: complex, r: float):
    w = z * z + r - complex(r, 2)
    return w, -w, abs(w), w == z, cmath.phase(w), cmath.exp(z), torch.tensor(w)


@case((True, False), (True, True))
def booleans(a: bool, b: bool):
    return a and b, a or b, not a, a == b, a != b, a ^ b, int(a), float(b)


@case(([3, 1, 2, 3],))
def list_methods(items: list[int]):
    other = items.copy()
    other.extend(other)
    other.insert(-1, 9)
    other.insert(100, 8)
    other.remove(3)
    other[0] = other.pop() + other.pop(0)
    del other[1]
    other.reverse()
    ordered = other[:]
    ordered.sort(reverse=True)
    counts = other.count(3), other.index(9), 9 in other, 7 not in other, len(other), sum(other), max(other), min(other)
    return (
        other,
        ordered,
        sorted(items),
        counts,
        items + other,
        items * 2,
        items[::-2],
        items == other,
        any(items),
        all(items),
    )


@case((3,))
def lists_are_shared(n: int):
    rows = [[0]] * 2
    alias = rows[0]
    alias += [n]
    fresh: list[list[int]] = []
    for i in range(n):
        row = [1, 2]
        row.append(i)
        fresh.append(row)
    return rows, fresh


@case(([1, 2, 3], ["a", "b"]))
def zip_enumerate_and_unpack(numbers: list[int], names: list[str]):
    a, b, c = numbers
    table = {name: i + n for i, (n, name) in enumerate(zip(numbers, names))}  # noqa: B905
    return table, a + b + c, sorted([(c, "x"), (a, "z"), (a, "y")])


@case(({"b": 1, "a": 2},))
def dict_methods(table: dict[str, int]):
    table["c"] = table.get("z", 4)
    table.setdefault("a", 9)
    table.update({"d": 5, "b": 6})
    twin = table.copy()
    del table["a"]
    popped = table.pop("c"), table.pop("q", -1), table.get("q"), table.get("b")
    by_number = {1.5: [2]}
    return (
        table,
        twin,
        popped,
        list(twin.keys()),
        list(twin.values()),
        list(twin.items()),
        "a" in table,
        len(table),
        by_number,
    )


@case((4, X))
def tuples(n: int, x: Tensor):
    point = Point(n, x)
    first, *rest = (n, 2.5, "s")
    return point, point.weights * point.x, rest[1], first, (1, 2, 3)[1:], (4, 5, 6)[n - 3], len(point)


@case((" Hello, wide  world ",))
def strings(text: str):
    words = text.split()
    searches = (
        text.find("wide"),
        text.count("l"),
        text.startswith(" H"),
        "world" in text,
        text < "I",
        len(text),
        ord(text[1]),
    )
    changes = (
        text.strip().upper(),
        text.replace("l", "L", 2),
        text.title(),
        text[2:7],
        text[-2],
        words[1].center(9, "*"),
    )
    return (
        words,
        "-".join(words),
        searches,
        changes,
        f"{len(words)} of {words[0]}",
        "%d and %s" % (3, "x"),  # noqa: UP031
        int("42"),
        str(7),
    )


@case(("größe 模型", 1.0), interpreter=False)
def text_follows_python(text: str, number: float):
    return len(text), text[2], text[::-1], text.upper(), text.find("模"), str(number), f"{[number, 0.1]} {True} {None}"


@case((None, 3), (X, "ab"))
def optionals_and_unions(x: Tensor | None, either: int | str):
    size = -1 if x is None else x.numel()
    return size, either + 1 if isinstance(either, int) else len(either)


@case((3,), (2.5,), ([1, 2],), (X,), ((1, "a"),), ({"a": 1},))
def type_tests(value: Any):
    if isinstance(value, (int, Tensor)):
        return 0
    if torch.jit.isinstance(value, list[int]):
        return value[1]
    if torch.jit.isinstance(value, tuple[int, str]):
        return 3
    return -1


@case((5,), (1,))
def enums(n: int):
    colour = Colour.GREEN if n > 2 else Colour.RED
    mode = Mode.FAST if colour == Colour.RED else Mode.SLOW
    return colour.value, colour.name, mode.value, mode != Mode.FAST, [each.value for each in Colour]


@case((20,))
def classes(n: int):
    accounts = [Account(n), Account(1), Account(7)]
    first = accounts[0]
    first.add()
    accounts[0].add(Account.fee(n))
    ordered = sorted(accounts)
    accounts.sort(reverse=True)
    return first.history, first.doubled, [each.balance for each in ordered], accounts[0] is first, accounts[1] is first


@case((2.0,))
def interfaces(scale: float):
    figures: list[Figure] = [Square(3.0)]
    figures.append(Disc(1.0))
    return [figure.area(scale) for figure in figures]


@case((X,))
def with_statements(x: Tensor):
    log: list[str] = []
    with Logged(log) as n, torch.no_grad():
        log.append(str(n))
        inside = torch.is_grad_enabled()
    return log, inside, torch.is_grad_enabled(), x


@case((X,))
def calls_and_futures(x: Tensor):
    futures = [torch.jit.fork(scaled, x, float(i)) for i in range(3)]
    return scaled(x), scaled(x, plus=1), scaled(by=3.0, x=x), [torch.jit.wait(future) for future in futures]


@case((X,))
def tensors_and_numbers(x: Tensor):
    rows: list[list[float]] = x.tolist()
    properties = x.dtype == torch.float32, x.device == torch.device("cpu"), x.device.type, x.is_cuda, len(x), x.shape[1]
    dtypes = torch.result_type(x, 1) == torch.promote_types(x.dtype, torch.int64), x.get_device(), x.data
    casts = int(x[1, 1]), float(x.sum()), bool(x[0, 0]), x.max().item(), x[x[0, 1].long()], torch.arange(x[1, 0])
    return rows, properties, dtypes, casts, [row.sum() for row in x], torch.add(x, x, out=torch.empty(0))


@case((X, 2))
def writes_through_views(x: Tensor, n: int):
    y = x.clone()
    y[:, 1] = 9
    y[0] += n
    y[y > 10] = -1.0
    parts = torch.split(y, [1, 2], 1)
    parts[0].mul_(2)
    y[1, torch.tensor([0, 2])] = torch.tensor([7.0, 8.0])
    return y, y[..., None][1:, ::2]


@case((2, 1.5))
def tensor_constructors(n: int, f: float):
    x = torch.tensor([[n, 1], [2, 3]])
    torch.as_tensor(x).add_(1)
    torch.as_tensor(x, dtype=torch.float64).add_(1)
    scalars = torch.tensor(n), torch.tensor(f), torch.tensor(n > 1), torch.as_tensor(f, dtype=torch.int32)
    empty: list[float] = []
    return x, scalars, torch.tensor([f], dtype=torch.float16), torch.tensor(empty), torch.as_tensor([[True], [False]])


@case((X,))
def initialisers(x: Tensor):
    return torch.nn.init.constant_(x.clone(), 2.0), torch.nn.init.zeros_(x.clone())


@pytest.mark.parametrize(("function", "calls", "interpreter"), CASES)
def test_agrees_with_python(function, calls, interpreter, tmp_path):
    scripted = torch.jit.script(function)
    calls = [("forward", *arguments) for arguments in calls]
    check_calls(scripted, tmp_path, calls, reference=function)
    if interpreter:
        check_calls(scripted, tmp_path, calls)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (loops_with_exits, (30,)),
        (list_methods, ([3, 1, 2, 3],)),
        (dict_methods, ({"a": 2},)),
        (writes_through_views, (X, 2)),
    ],
)
def test_a_printed_graph_pastes_in_and_runs(function, arguments, tmp_path):
    text = str(torch.jit.script(function).inlined_graph)
    (tmp_path / "f.ir").write_text(text)
    assert subprocess.check_output(["modelrun", "ir", tmp_path / "f.ir"], text=True) == text
    subprocess.run(["modelrun", "pack", tmp_path / "f.ir", "-o", tmp_path / "m.pkg"], check=True)
    assert_same(modelrun.load(tmp_path / "m.pkg")(*copy.deepcopy(arguments)), function(*copy.deepcopy(arguments)))


def failing(which: int, n: int):
    items = [1, 2]
    table = {"a": 1}
    if which == 0:
        return items[n]
    if which == 1:
        return table[str(n)]
    if which == 2:
        return 1 // (n - 5)
    if which == 3:
        return int(1.0 / (n - 5))
    if which == 4:
        raise ValueError(f"bad size {n}")
    if which == 5:
        assert n < 0, "n must be negative"
    if which == 6:
        return n * 9223372036854775807
    if which == 7:
        return torch.tensor([[1, 2], [1, 2, n]]).numel()
    return n


def test_errors_name_the_cause_and_the_line(tmp_path):
    expected = [
        (4, "IndexError: list index out of range"),
        (6, "KeyError: '5'"),
        (8, "ZeroDivisionError: integer division or modulo by zero"),
        (10, "ZeroDivisionError: float division by zero"),
        (12, "ValueError: bad size 5"),
        (14, "AssertionError: n must be negative"),
        (16, "OverflowError"),
        (18, "Expected sequence of length 2 at dim 1 (got 3)"),
    ]
    for module in both_ways(torch.jit.script(failing), tmp_path):
        for which, (offset, message) in enumerate(expected):
            with pytest.raises(modelrun.Error) as caught:
                module(which, 5)
            assert str(caught.value).startswith(message)
            assert "test_language.py" in str(caught.value)
            assert str(failing.__code__.co_firstlineno + offset) in str(caught.value)
        assert module(9, 5) == 5


def test_an_error_under_no_grad_does_not_leave_it_on(tmp_path):
    def guarded(n: int):
        was_enabled = torch.is_grad_enabled()
        with torch.no_grad():
            return was_enabled, 1 // n

    for module in both_ways(torch.jit.script(guarded), tmp_path):
        before, _ = module(1)
        with pytest.raises(modelrun.Error):
            module(0)
        assert module(1) == (before, 1)


def test_print_and_warnings(tmp_path, capfd):
    def speak(x: Tensor):
        print("values", x, 1.5, [1], None)
        warnings.warn("careful")  # noqa: B028

    for module in both_ways(torch.jit.script(speak), tmp_path):
        with pytest.warns(Warning, match="careful"):
            assert module(torch.tensor([1.0, 2.5])) is None
        assert capfd.readouterr().out == "values tensor([1., 2.5000]) 1.5 [1] None\n"


def test_empty_lists_as_tensors(tmp_path):
    def make(annotated: bool):
        ints: list[int] = []
        return torch.tensor(ints) if annotated else torch.tensor([])

    for module in both_ways(torch.jit.script(make), tmp_path):
        with pytest.warns(Warning, match="empty int list"):
            assert_same(module(True), torch.zeros(0, dtype=torch.int64))
        with pytest.raises(modelrun.Error, match=r"ints, floats, or bools, got Tensor\nEmpty lists default to List"):
            module(False)
