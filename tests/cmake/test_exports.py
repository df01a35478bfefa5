"""The shared library exports its public API, and nothing else."""

import re

import pytest
from outside import PREFIX, ROOT, run

HEADERS = re.sub(r"//.*", "", "".join(path.read_text() for path in (ROOT / "include/modelrun").rglob("*.h")))
CLASSES = set(re.findall(r"\b(?:class|struct) MODELRUN_API (\w+)", HEADERS))
FUNCTIONS = set(re.findall(r"(?<!class )(?<!struct )MODELRUN_API [^;(){}=]*?(operator\W+?|\w+)\(", HEADERS))
# Plug-ins define the first, and the second is not a name.
FUNCTIONS -= {"modelrun_register_operators", "__attribute__"}


def public_name(symbol):
    """The class or function that a symbol belongs to, or None if it is not modelrun's."""
    name = re.sub(r"^(typeinfo|typeinfo name|vtable) for ", "", symbol)
    match = re.match(r"modelrun::(?:[a-z_]+::)*(operator\W+?(?=\()|\w+)|(modelrun_\w+)", name)
    return match and (match[1] or match[2])


@pytest.fixture(scope="module")
def symbols():
    lines = run("nm", "--dynamic", "--defined-only", "--demangle", PREFIX / "lib/libmodelrun.so").splitlines()
    return [line.split(maxsplit=2)[2] for line in lines]


def test_every_symbol_is_declared_public(symbols):
    declared = CLASSES | FUNCTIONS | {"modelrun_header_version"}
    assert [symbol for symbol in symbols if public_name(symbol) not in declared] == []


def test_every_public_function_is_exported(symbols):
    assert {"load", "operator+", "modelrun_load"} <= FUNCTIONS
    assert FUNCTIONS - set(map(public_name, symbols)) == set()


def test_openmp_is_asked_for_as_onednn_does():
    """Otherwise a process that already has PyTorch's runtime would give each of them a different one."""
    symbols = run("nm", "--dynamic", "--undefined-only", PREFIX / "lib/libmodelrun.so")
    versions = set(re.findall(r" (?:GOMP|omp)_\w+@(\w+?)_\d", symbols))
    assert versions == {"GOMP", "OMP"}
    assert "@VERSION" not in symbols
