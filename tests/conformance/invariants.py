"""Results that PyTorch leaves to its solver, in forms that do not depend on the solver's choices."""

import torch
from modelrun.converter.tensors import to_torch


def _singular(u, values, v_adjoint):
    if u.dim() < 2:
        return u, values, v_adjoint
    count = values.shape[-1]
    product = u[..., :count] * values[..., None, :] @ v_adjoint[..., :count, :]
    return values, product, u.mH @ u, v_adjoint @ v_adjoint.mH


def _hermitian(values, vectors):
    return (values, vectors) if vectors.dim() < 2 else (values, vectors * values[..., None, :] @ vectors.mH)


def _unordered(values):
    return values.real.sort()[0], values.imag.sort()[0]


def _general(values, vectors):
    wide = vectors.cdouble()
    matrix = torch.linalg.solve(wide, wide * values[..., None, :], left=False)
    return _unordered(values), matrix.to(vectors.dtype), torch.linalg.vector_norm(vectors, dim=-2)


_FORMS = {
    "linalg_svd": lambda result: _singular(*result),
    "linalg_eigh": lambda result: _hermitian(*result),
    "linalg_eig": lambda result: _general(*result),
    "linalg_eigvals": _unordered,
    **dict.fromkeys(["svd", "svd_lowrank", "pca_lowrank"], lambda result: _singular(*result[:2], result[2].mH)),
}


def invariant(name, result):
    """`name` is an OpInfo entry's, or an operator's without its namespace."""
    form = _FORMS.get(name.replace(".", "_").lstrip("_"))
    return form(to_torch(result)) if form else result
