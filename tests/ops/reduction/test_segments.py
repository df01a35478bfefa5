import pytest
import torch
from modelrun import Error
from ops.harness import call, check
from ops.rows import distinct, positions

LENGTHS = torch.tensor([[2, 0, 37, 1], [0, 40, 0, 0]])


@pytest.mark.parametrize("reduction", ["sum", "mean", "prod", "max", "min"])
@pytest.mark.parametrize("initial", [None, 0.5])
def test_segment_reduce(reduction, initial):
    data = distinct(2, 40, 70)
    data[0, 5, 3] = torch.nan
    offsets = torch.nn.functional.pad(LENGTHS.cumsum(1), (1, 0))
    check("aten::segment_reduce", data, reduction, lengths=LENGTHS, axis=1, initial=initial)
    check("aten::segment_reduce", data.double(), reduction, offsets=offsets, axis=1, initial=initial)
    check("aten::segment_reduce", data[0, :, 0], reduction, lengths=LENGTHS[0].int(), initial=initial)


@pytest.mark.parametrize("lengths", [[3, 3], [5, -1], [2**62] * 4 + [4]])
def test_segments_stay_inside_the_data_even_when_unsafe(lengths):
    with pytest.raises(Error, match="within the data"):
        call("aten::segment_reduce", distinct(4), "sum", lengths=torch.tensor(lengths), unsafe=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("mode", range(3))
def test_long_bags_of_wide_rows(dtype, mode):
    table, indices, offsets = distinct(30, 83).to(dtype), positions(30, 100), torch.tensor([0, 0, 41, 99])
    wide = torch.promote_types(dtype, torch.float32)
    expected = torch.embedding_bag(table.to(wide), indices, offsets, mode=mode)[0].to(dtype)
    torch.testing.assert_close(call("aten::embedding_bag", table, indices, offsets, False, mode)[0], expected)
    with pytest.raises(Error, match="out of bounds"):
        call("aten::embedding_bag", table, indices + 1, offsets, False, mode)
