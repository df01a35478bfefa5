"""The innermost loops of products keep their sums in registers, for every instruction set that is built.

A compiler that leaves them in memory gives the same results at half the speed, which no other test would see.
"""

import platform
import re
import subprocess
from pathlib import Path

import modelrun
import pytest

FULL_TILES = re.compile(r"N_AVX(?:2.*6, 2|3.*6, 4)>\(modelrun::cpu::Tile&\)$")


def innermost_loops(library, start, size):
    bounds = [f"--start-address={start}", f"--stop-address={start + size}"]
    text = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", *bounds, library], text=True)
    lines = [(int(address, 16), line) for address, line in re.findall(r"^ +([0-9a-f]+):\t(.*)", text, re.MULTILINE)]
    for end, line in lines:
        if target := re.match(r"j\w+ +([0-9a-f]+) ", line):
            body = [each for address, each in lines if int(target[1], 16) <= address < end]
            if not any(each.startswith("j") for each in body):
                yield body


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86's instructions")
@pytest.mark.parametrize(
    "kernel", [r"multiply_tile<float", r"multiply_integers<\(modelrun::cpu::IntegerEncoding\)[01]"]
)
def test_no_sum_is_stored_inside_a_product(kernel):
    modelrun.operators()
    library = re.search(r"\S*/libmodelrun\.so\S*", Path("/proc/self/maps").read_text())[0]
    symbols = subprocess.check_output(["nm", "--demangle", "--print-size", library], text=True).splitlines()
    tiles = [symbol for symbol in symbols if re.search(kernel, symbol) and FULL_TILES.search(symbol)]
    if not symbols:
        pytest.skip("the library is stripped")
    assert len(tiles) >= 2
    for symbol in tiles:
        loops = innermost_loops(library, *(int(field, 16) for field in symbol.split()[:2]))
        products = [body for body in loops if sum(bool(re.search("vfmadd|vpmadd|vpdp", line)) for line in body) >= 12]
        assert products, symbol
        assert not [line for body in products for line in body if re.search(r"mm\d+,.*\(", line)], symbol
