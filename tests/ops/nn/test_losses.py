import pytest
import torch
from ops.harness import check, check_error
from ops.images import noise

every_reduction = pytest.mark.parametrize("reduction", range(3))


@every_reduction
@pytest.mark.parametrize("sizes", [(3, 4), (), (0,)])
def test_elementwise_losses(reduction, sizes):
    x, y, weight = (noise(*sizes, seed=seed) for seed in range(3))
    check("aten::mse_loss", x, y, reduction)
    check("aten::l1_loss", x, y, reduction)
    check("aten::smooth_l1_loss", x, y, reduction, 0.7)
    check("aten::smooth_l1_loss", x, y, reduction, 0.0)
    check("aten::huber_loss", x, y, reduction, 0.7)
    check("aten::binary_cross_entropy", x.clamp(0, 1), y.sigmoid(), weight, reduction)
    check("aten::binary_cross_entropy_with_logits", x * 50, y.sigmoid(), weight, weight.abs(), reduction)
    check("aten::poisson_nll_loss", x, y.abs() * 3, True, True, 1e-8, reduction)
    check("aten::poisson_nll_loss", x.abs(), y.abs(), False, False, 1e-3, reduction)
    check("aten::margin_ranking_loss", x, y, weight.sign(), 0.3, reduction)
    check("aten::hinge_embedding_loss", x, y.sign(), 0.3, reduction)
    check("aten::soft_margin_loss", x, y.sign(), reduction)
    check("aten::kl_div", x, y.relu(), reduction)
    check("aten::kl_div", x, y, reduction, log_target=True)


@every_reduction
@pytest.mark.parametrize("sizes", [(5,), (6, 5), (3, 5, 2, 4), (0, 5)])
@pytest.mark.parametrize("weight", [None, torch.arange(1.0, 6)])
def test_class_losses(reduction, sizes, weight):
    x = noise(*sizes)
    dim = min(1, x.dim() - 1)
    target = noise(*sizes, seed=1).argmax(dim)
    check("aten::nll_loss_nd", x, target, weight, reduction, 2)
    check("aten::nll_loss2d_forward" if x.dim() == 4 else "aten::nll_loss_forward", x, target, weight, reduction, -100)
    for smoothing in (0.0, 0.2):
        check("aten::cross_entropy_loss", x, target.masked_fill(target == 1, -100), weight, reduction, -100, smoothing)
        check("aten::cross_entropy_loss", x, x.softmax(dim), weight, reduction, -100, smoothing)


@every_reduction
@pytest.mark.parametrize("sizes", [(5,), (6, 5)])
def test_losses_of_embeddings(reduction, sizes):
    x, y, z = (noise(*sizes, seed=seed) for seed in range(3))
    check("aten::cosine_embedding_loss", x, y, z[..., 0].sign(), -0.2, reduction)
    for swap in (False, True):
        check("aten::triplet_margin_loss", x, y, z, 0.5, 3.0, 1e-6, swap, reduction)


def test_refusals():
    for label in (3, -1):
        check_error("aten::nll_loss", noise(1, 3), torch.tensor([label]), match="out of bounds")
    check_error("aten::nll_loss", noise(2, 3), torch.tensor([0]), match="target size")
    check_error("aten::binary_cross_entropy", torch.tensor([1.5]), torch.tensor([1.0]), match="between 0 and 1")
