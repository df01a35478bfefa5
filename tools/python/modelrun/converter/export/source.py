"""An exported program, with what is known about it from outside."""

import dataclasses

import torch
from torch.export import ExportedProgram


@dataclasses.dataclass
class Source:
    """One method to be."""

    program: ExportedProgram
    # The module that it was exported from, if that is at hand. It knows what the program has forgotten.
    module: torch.nn.Module | None = None
    # The method of `module` that was traced.
    method: str = "forward"
    # Whether the program is right for arguments of any layout. Export alone records only what the example's needed.
    takes_any_layout: bool = False
    # The least sizes that the user declared, by the position of an input among all of them and its dimension.
    declared_minimums: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict)
    # Values of the dynamic sizes, by name, at which together the program is known to be wrong.
    unsafe_sizes: list[dict[str, int]] = dataclasses.field(default_factory=list)
    # The weights that were quantized before they became floats, by name, and whether their layers' inputs were too.
    quantized_weights: dict[str, bool] = dataclasses.field(default_factory=dict)

    def with_program(self, rewritten: ExportedProgram) -> "Source":
        # A program that is made from another forgets these.
        rewritten._guards_code = [*self.program._guards_code, *rewritten._guards_code]
        rewritten.example_inputs = self.program.example_inputs
        return dataclasses.replace(self, program=rewritten)

    def without_vmap(self) -> "Source":
        """Export leaves torch.vmap for whoever runs the graph. Tracing it again gives plain operators."""
        if all(getattr(node.target, "__name__", "") != "_vmap_increment_nesting" for node in self.program.graph.nodes):
            return self
        return dataclasses.replace(self.with_program(self.program.run_decompositions({})), takes_any_layout=False)

    def submodules(self) -> dict[str, torch.nn.Module]:
        return {} if self.module is None else dict(self.module.named_modules(remove_duplicate=False))
