import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def test_an_outside_project_needs_only_the_prefix(tmp_path):
    prefix = Path(shutil.which("modelrun")).parent.parent
    cmake = shutil.which("cmake")
    outside = {"PATH": os.defpath}
    source = shutil.copytree(HERE / "consumer", tmp_path / "source")
    subprocess.run([cmake, "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"], env=outside, check=True)
    subprocess.run([cmake, "--build", tmp_path], env=outside, check=True)

    def run(package):
        return subprocess.run([tmp_path / "consumer", package], env={}, capture_output=True, text=True).stdout

    assert run(HERE.parent / "fixtures/format_v1.pkg") == "5.5\n10.5\n"
    assert "No such file" in run(tmp_path / "absent.pkg")
    libraries = subprocess.run(["ldd", tmp_path / "consumer"], capture_output=True, text=True, check=True).stdout
    assert "libmodelrun" in libraries
    assert "libtorch" not in libraries
    assert "libpython" not in libraries
