"""Lets a model keep the names that Module has too, where models commonly use them."""

from typing import Any

from modelrun._native import Module


class _UnlessTheModelHasOne:
    """A method of Module that gives way to a model's own of that name. `Module.name(module)` still reaches it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._method = vars(Module)[name]

    def __get__(self, module: Module | None, owner: type[Module]) -> Any:
        if module is None:
            return self._method
        try:
            return module.__getattr__(self._name)
        except AttributeError:
            return self._method.__get__(module, owner)


for _name in ("eval", "reset_state", "save"):
    setattr(Module, _name, _UnlessTheModelHasOne(_name))
