"""The root's forward hooks. TorchScript compiles a submodule's hooks into its callers, but leaves these to Python."""

from collections.abc import Sequence

from modelrun.converter.graph_text import quote
from modelrun.converter.script.graphs import Graph
from modelrun.converter.script.syntax import TypeNames

#: What the root's own `forward` is called once a hooked one takes its name.
PLAIN_FORWARD = "_forward_without_hooks"


def hooked_forward(
    types: TypeNames, forward: Graph, before: dict[str, Graph], after: dict[str, Graph]
) -> tuple[str, str]:
    """The text and the result type of a function that calls `forward` between hooks, which are methods, by name."""
    self_type, *argument_types = (types.text(value.type()) for value in forward.inputs())
    arguments = [f"%argument{index}" for index in range(len(argument_types))]
    declared = [f"{name} : {type_text}" for name, type_text in zip(arguments, argument_types, strict=True)]
    tuple_type = f"({', '.join(argument_types)})"
    pack = f"%arguments : {tuple_type} = prim::TupleConstruct({', '.join(arguments)})"
    lines = [f"graph({', '.join([f'%self : {self_type}', *declared])}):"]

    def call(name: str, graph: Graph, inputs: Sequence[str], output: str) -> str:
        """Binds `output` unless a hook returns nothing. A reused name means its latest definition."""
        [result] = (types.text(value.type()) for value in graph.outputs())
        target = "%nothing" if result == "NoneType" and graph is not forward else output
        lines.append(f"{target} : {result} = prim::CallMethod[name={quote(name)}]({', '.join(['%self', *inputs])})")
        return result

    for name, hook in before.items():
        lines.append(pack)
        result = call(name, hook, ["%arguments"], "%changed")
        if result != "NoneType":
            operator = "prim::TupleUnpack" if result == tuple_type else "prim::identity"
            lines.append(f"{', '.join(declared)} = {operator}(%changed)")
    result = call(PLAIN_FORWARD, forward, arguments, "%result")
    for name, hook in after.items():
        lines.append(pack)
        returned = call(name, hook, ["%arguments", "%result"], "%result")
        result = result if returned == "NoneType" else returned
    return "\n".join([*lines, "return (%result)"]), result
