import pytest
import torch

pytest.register_assert_rewrite("exporting", "installs.checks", "ops.harness", "outside")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
