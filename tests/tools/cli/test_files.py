"""The files that the command line reads and writes, with NumPy and Python's zipfile as the oracles."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from modelrun.converter.builder import PackageBuilder

GRID = np.arange(24).reshape(2, 3, 4)
DTYPES = ["?", "u1", "i1", "<i2", ">i2", "<i4", ">i4", "<i8", ">i8", "<f2", ">f2", "<f4", ">f4", ">f8", ">c8", "<c16"]
ARRAYS = {
    **{dtype: (GRID % 5).astype(dtype) for dtype in DTYPES},
    "complex big-endian": (GRID * (1 - 2j)).astype(">c16"),
    "fortran": GRID.T,
    "scalar": np.float64(2.5),
    "empty": np.zeros((0, 3), "f4"),
    "empty fortran": np.zeros((2, 0, 3), "f4", order="F"),
    "bfloat16": np.array([0x3F80, 0xC000], "<u2").view("V2"),
}


def through(cli, source):
    cli(cli.identity(), "--input", source, "--output", "out.npy")
    return np.load("out.npy")


@pytest.mark.parametrize("name", ARRAYS)
def test_every_npy_form_is_read_and_written(cli, name):
    array = ARRAYS[name]
    result = through(cli, cli.save("x.npy", array))
    np.testing.assert_array_equal(result, array.astype(array.dtype.newbyteorder("<")), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(cli, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, GRID, version)
    np.testing.assert_array_equal(through(cli, "x.npy"), GRID)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(cli, save):
    save("x.npz", GRID.T)
    np.testing.assert_array_equal(through(cli, "x.npz"), GRID.T)


@pytest.mark.parametrize(("dtype", "largest"), [(">u2", 2**16 - 1), ("u4", 2**32 - 1), ("u8", 2**63 - 1)])
def test_unsigned_arrays_keep_their_values(cli, dtype, largest):
    assert through(cli, cli.save("x.npy", np.array([1, largest], dtype))).tolist() == [1, largest]


def test_any_byte_but_zero_is_true(cli):
    assert through(cli, cli.save("x.npy", np.array([0, 1, 200], "u1").view("?"))).view("u1").tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "pickled"),
        (np.array(["text"]), "dtype '<U4'"),
        (np.zeros(2, "f4,i4"), "structured"),
        (np.array([2**63], "u8"), "too large"),
    ],
)
def test_arrays_that_are_not_tensors(cli, array, message):
    assert message in cli.error(cli.identity(), "--input", cli.save("x.npy", array))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2**40,), "truncated"), ((2**40, 2**40), "overflow"), ((-1,), "expected a size"), ((1,) * 65, "64 dimensions")],
)
def test_a_header_is_not_believed(cli, shape, message):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    assert message in cli.error(cli.identity(), "--input", "x.npy")


@pytest.mark.parametrize(("size", "message"), [(2**31, "limit"), (300, "longer than|damaged|truncated"), (9999, "")])
def test_an_entry_that_lies_about_its_size(cli, size, message):
    np.savez_compressed("x.npz", x=np.zeros(100))
    data = bytearray(Path("x.npz").read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    Path("x.npz").write_bytes(data)
    error = cli.error(cli.identity(), "--input", "x.npz")
    assert "cannot read 'x.npz'" in error
    assert any(word in error for word in message.split("|"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_entries_of_one_name(cli):
    Path("twice.pkg").write_bytes(cli.digits.read_bytes())
    with zipfile.ZipFile("twice.pkg", "a") as archive:
        archive.writestr("weights.bin", b"")
    assert "two entries called 'weights.bin'" in cli.error("verify", "twice.pkg")


@pytest.fixture(scope="module")
def mapped_package(tmp_path_factory):
    builder = PackageBuilder()
    builder.add_class("test.Large", methods=["forward"])
    builder.set_root(builder.make_object("test.Large"))
    builder.add_constant(torch.arange(2**20))
    graph = "graph(%self : test.Large):\n  %y : Tensor = prim::Constant[pool=0]()\n  return (%y)"
    builder.add_function("test.Large.forward", "forward(test.Large self) -> Tensor", graph)
    path = tmp_path_factory.mktemp("mapped") / "large.pkg"
    builder.write(path)
    return path


def test_a_package_is_an_ordinary_zip_with_its_weights_on_the_second_page(mapped_package):
    with zipfile.ZipFile(mapped_package) as archive:
        assert archive.testzip() is None
        assert archive.namelist() == ["weights.bin", "program.fb"]
    np.testing.assert_array_equal(np.fromfile(mapped_package, "i8", 2**20, offset=4096), np.arange(2**20))


@pytest.mark.parametrize(
    ("compression", "step", "folder"),
    [(zipfile.ZIP_STORED, 1, ""), (zipfile.ZIP_STORED, -1, "model/"), (zipfile.ZIP_DEFLATED, -1, "")],
)
def test_a_repacked_package_still_loads(cli, mapped_package, compression, step, folder):
    with zipfile.ZipFile(mapped_package) as old, zipfile.ZipFile("new.pkg", "w", compression, compresslevel=1) as new:
        for name in old.namelist()[::step]:
            new.writestr(folder + name, old.read(name))
        new.writestr("README", "an extra entry")
    cli("new.pkg", "--output", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.arange(2**20))


def test_verify_finds_a_flipped_bit_in_the_weights(cli, mapped_package):
    assert cli("verify", mapped_package).endswith(": OK\n")
    data = bytearray(mapped_package.read_bytes())
    data[2**20] ^= 1
    Path("bad.pkg").write_bytes(data)
    assert "'weights.bin' is damaged" in cli.error("verify", "bad.pkg")
    assert '"ok": false' in cli.run("verify", "bad.pkg", "--json").stdout


def test_the_same_package_in_any_time_zone(cli, monkeypatch):
    first = Path(cli.identity()).read_bytes()
    monkeypatch.setenv("TZ", "XXX-11")
    assert Path(cli.identity()).read_bytes() == first


def archive_of(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.pkg", b"", "the file is empty"),
        ("m.pkg", b"some text", "not a modelrun package"),
        ("m.pkg", archive_of("a", "b")[:-30], "truncated"),
        ("m.pkg", archive_of("notes.txt"), "no entry 'program.fb'"),
        ("m.pt", archive_of("m/data.pkl", "m/constants.pkl"), "TorchScript archive has no entry 'version'"),
        ("m.pt2", archive_of("m/archive_format"), "modelrun-convert m.pt2 -o"),
        ("m.pth", archive_of("m/data.pkl"), "checkpoint"),
        ("m.onnx", b"\x08\x09", "ONNX"),
        ("x.npy", b"\x93NUMPY\x01", "NumPy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files_are_named(cli, name, contents, message):
    Path(name).write_bytes(contents)
    assert message in cli.error(name)


def test_missing_files_and_folders(cli):
    assert "cannot load 'absent.pkg': No such file" in cli.error("absent.pkg")
    assert "it is a directory" in cli.error(".")
    assert "cannot read 'absent.npy': No such file" in cli.error(cli.digits, "--input", "absent.npy")
    assert "no folder 'absent'" in cli.error(cli.digits, "--input", cli.digit, "--output", "absent/y.npy")
