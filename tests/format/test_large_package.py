import json
import resource
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from modelrun.converter.builder import PackageBuilder

GRAPH = """graph(%self : test.Large):
  %zero : int = prim::Constant[value=0]()
  %end : int = prim::Constant[value=-1]()
  %bytes : Tensor = prim::Constant[pool=0]()
  %pair : Tensor = prim::Constant[pool=1]()
  %last : Tensor = aten::select(%bytes, %zero, %end)
  %result : (Tensor, Tensor) = prim::TupleConstruct(%last, %pair)
  return (%result)"""


@pytest.mark.large
def test_weights_over_4_gib_are_written_without_a_copy_and_load(tmp_path):
    # Pages of zeros that are never written take no memory.
    data = np.zeros(2**32 + 8, np.uint8)
    data[-1] = 7
    builder = PackageBuilder()
    builder.add_class("test.Large", methods=["forward"])
    builder.set_root(builder.make_object("test.Large"))
    builder.add_constant(torch.from_numpy(data))
    builder.add_constant(torch.tensor([1, 2]))
    builder.add_function("test.Large.forward", "forward(test.Large self) -> ((Tensor, Tensor))", GRAPH)
    path = tmp_path / "large.pkg"
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        builder.write(path)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 2**18
        with zipfile.ZipFile(path) as archive:
            assert archive.getinfo("weights.bin").file_size == 2**32 + 128
        assert np.fromfile(path, np.uint8, 1, offset=4096 + 2**32 + 7).tolist() == [7]
        report = subprocess.run(["modelrun", path, "--json"], capture_output=True, check=True).stdout
        assert [tensor["data"] for tensor in json.loads(report)["result"]] == [7, [1, 2]]
        subprocess.run(["modelrun", "verify", path], check=True)
    finally:
        path.unlink(missing_ok=True)
