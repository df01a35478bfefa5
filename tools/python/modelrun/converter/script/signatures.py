"""A method's parameters, as its callers see them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from modelrun.converter.graph_text import quote
from modelrun.converter.script.methods import Method
from modelrun.converter.script.syntax import TypeNames, literal


@dataclasses.dataclass
class Parameter:
    name: str
    type_text: str
    #: As a literal. None if there is none.
    default: str | None = None
    #: A default that has no literal, such as a tensor. The method puts it in the place of None.
    computed_default: Any = None
    is_keyword_only: bool = False


def parameters_of(method: Method, types: TypeNames, is_entry: bool) -> list[Parameter]:
    """A method that users call takes an enum member by its name too, and keeps the defaults that have no literal.

    Programs need neither: they hold the members, and always pass every argument.
    """
    parameters = []
    for position, value in enumerate(method.graph.inputs()):
        parameter = Parameter(f"argument{position}" if position else "self", types.text(value.type()))
        parameters.append(parameter)
        if not position or method.schema is None:
            continue
        declared = method.schema.arguments[position]
        parameter.name, parameter.is_keyword_only = declared.name, declared.kwarg_only
        if is_entry and value.type().kind() == "EnumType":
            parameter.type_text = f"Union({parameter.type_text}, str)"
            parameter.default = quote(declared.default_value.name) if declared.has_default_value() else None
        elif declared.has_default_value():
            parameter.default = literal(declared.default_value)
            if parameter.default is None and is_entry and not parameter.type_text.endswith("?"):
                parameter.type_text += "?"
                parameter.default, parameter.computed_default = "None", declared.default_value
    return parameters


def schema_text(name: str, parameters: Sequence[Parameter], result: str) -> str:
    texts: list[str] = []
    for parameter in parameters:
        if parameter.is_keyword_only and "*" not in texts:
            texts.append("*")
        default = f"={parameter.default}" if parameter.default else ""
        texts.append(f"{parameter.type_text} {quote(parameter.name)}{default}")
    return f"{name}({', '.join(texts)}) -> ({result})"
