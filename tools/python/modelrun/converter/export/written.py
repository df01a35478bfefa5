"""Methods that are written directly as graphs, for what torch.export cannot say: state that grows, optional arguments
and branches on numbers."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from modelrun.converter.builder import InputRule, PackageBuilder, SizeRule, SizeSymbol
from modelrun.converter.export import arguments, scalars
from modelrun.converter.graph_text import Block, GraphText, Variable, literal, quote, type_of
from modelrun.converter.tensors import DTYPE_CODES

# Declares the arguments, emits the body, and returns the result.
WrittenMethod = Callable[["MethodWriter"], Variable | None]


class MethodWriter:
    """Writes one method of the top module. An operand is a variable, a number, a dtype, a tensor or a list."""

    def __init__(self, package: PackageBuilder, class_name: str) -> None:
        self.graph = GraphText()
        self._package = package
        self._class_name = class_name
        self._self = self.graph.parameter(quote(class_name), "self")
        self._declarations = [f"{self._self.type} self"]
        self._symbols: list[str] = []
        self._rules: list[InputRule] = []

    def add(self, name: str, write: WrittenMethod) -> None:
        result = write(self) or self.graph.constant(None)
        schema = f"{name}({', '.join(self._declarations)}) -> ({result.type})"
        symbols = [SizeSymbol(symbol, 1, 2**63 - 1) for symbol in self._symbols]
        self._package.add_function(
            f"{self._class_name}.{name}", schema, self.graph.finish(result), symbols, self._rules
        )

    def argument(self, type_: str, name: str, default: Any = inspect.Parameter.empty) -> Variable:
        self._declarations.append(
            f"{type_} {name}" + ("" if default is inspect.Parameter.empty else f"={literal(default)}")
        )
        return self.graph.parameter(type_, name)

    def tensor_argument(self, name: str, dtype: str, sizes: Sequence[int | str]) -> Variable:
        """A size with a name may be anything but 0."""
        self._symbols += [size for size in sizes if isinstance(size, str) and size not in self._symbols]
        rules = [
            SizeRule(self._symbols.index(size), 1, 0) if isinstance(size, str) else SizeRule(None, 1, size)
            for size in sizes
        ]
        self._rules.append(InputRule("tensor", len(self._declarations), dtype=dtype, sizes=rules))
        return self.argument("Tensor", name)

    def tensor(self, operator: str, *operands: Any) -> Variable:
        """Calls an operator of ATen that gives one."""
        return self.graph.call(f"aten::{operator}", list(map(self._operand, operands)), "Tensor")

    def number(self, function: str, *operands: Any) -> Variable:
        """Python's arithmetic, comparisons and logic, by their names in `operator`."""
        result: Variable = scalars.apply(self.graph, function, operands)
        return result

    def size(self, tensor: Variable, dim: int) -> Variable:
        return self.graph.call("aten::size.int", [tensor, dim], "int")

    def in_module_dtype(self, tensor: Variable) -> Variable:
        return self.tensor("to.dtype", tensor, arguments.module_dtype(self.graph))

    def get(self, buffer: str) -> Variable:
        return self.graph.call(f"prim::GetAttr[name={quote(buffer)}]", [self._self], "Tensor")

    def set(self, buffer: str, tensor: Variable) -> None:
        self.graph.node(f"prim::SetAttr[name={quote(buffer)}]", [self._self, tensor], [])

    def call_method(self, name: str, result_type: str, *operands: Any) -> Variable:
        """Unlike a call from outside, this does not check the method's sizes."""
        inputs = [self._self, *map(self._operand, operands)]
        return self.graph.call(f"prim::CallMethod[name={quote(name)}]", inputs, result_type)

    @contextlib.contextmanager
    def when(self, condition: Variable) -> Iterator[None]:
        with self.graph.nested() as block:
            yield
        self.graph.control("prim::If", [condition], [block, Block()], [])

    def choose(self, condition: Variable, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Variable:
        blocks = []
        for branch in (if_true, if_false):
            with self.graph.nested() as block:
                block.results = [branch()]
            blocks.append(block)
        return self.graph.control("prim::If", [condition], blocks, [type_of(blocks[0].results[0])])[0]

    def _operand(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return DTYPE_CODES[value]
        if isinstance(value, torch.Tensor):
            return self.graph.once(f"prim::Constant[pool={self._package.add_constant(value)}]()", "Tensor", "constant")
        if isinstance(value, list):
            return self.graph.call("prim::ListConstruct", value, f"{type_of(value[0])}[]")
        return value
