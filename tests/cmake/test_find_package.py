from outside import PREFIX, ROOT, VERSION_1, build_with_cmake, libraries_of, run


def test_an_outside_project_needs_only_the_prefix(tmp_path):
    build_with_cmake(ROOT / "tests/cmake/consumer", PREFIX, tmp_path)
    consumer = tmp_path / "consumer"
    assert run(consumer, VERSION_1) == "5.5\n10.5\n"
    assert "No such file" in run(consumer, tmp_path / "absent.pkg", status=1)
    libraries = " ".join(library.name for library in libraries_of(consumer))
    assert "libmodelrun" in libraries
    assert "libtorch" not in libraries
    assert "libpython" not in libraries
