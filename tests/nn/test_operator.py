import functools

import pytest
import torch
from helpers import assert_near, dense_responses, operator

import csaol_torch as cs
from csaol_torch.core import padding

BANKS = [((5,), (6,)), ((5, 6), (6, 6)), ((6, 5), (7, 5)), ((4, 4), 18), ((2, 3, 3), (2, 4, 3))]


@pytest.mark.parametrize("patch, filters", BANKS)
def test_operator_is_its_matrix(patch, filters):
    op, x = operator(patch, filters, torch.float64), torch.randn(2, 3, *patch).double()
    z, matrix = op(x), functools.reduce(torch.kron, op.factors)
    assert z.shape == (2, 3, *op.filters) and torch.equal(op.matrix(), matrix)
    assert_near(z.flatten(2), x.flatten(2) @ matrix.T, 1e-12)
    assert_near(op.adjoint(z), (z.flatten(2) @ matrix).reshape(x.shape), 1e-12)


def test_given_filters_are_kept_and_copied():
    given = [torch.eye(3).flip(0), torch.tensor([[0.6, 0.8], [1.0, 0.0]])]
    op = cs.AnalysisOperator.from_factors(given)
    assert all(map(torch.equal, op.factors, given))
    assert op.weights[0].data_ptr() != given[0].data_ptr()
    assert not cs.AnalysisOperator.from_factors([torch.eye(6)], patch_shape=(2, 3)).separable


@pytest.mark.parametrize("patch, filters", BANKS)
@pytest.mark.parametrize("mode", [*padding.MODES, "valid"])
@pytest.mark.parametrize("zero_mean", [False, True])
def test_conv_is_the_dense_convolution_with_an_exact_adjoint(patch, filters, mode, zero_mean):
    op, same = operator(patch, filters, torch.float64), mode != "valid"
    options = {"padding_mode": mode} if same else {"padding": "valid"}
    conv = cs.AnalysisConv(op, zero_mean=zero_mean, **options)
    x = torch.randn(2, 3, *(7, 9, 11)[: len(patch)]).double()
    wanted = dense_responses(op, x, mode, same, zero_mean)
    z = torch.randn_like(wanted)
    assert_near(conv(x), wanted, 1e-12)
    assert_near(conv(x.float()), wanted)
    assert_near((conv.adjoint(z) * x).sum(), (z * wanted).sum(), 1e-10)


def test_complex_and_integer_input():
    conv, x = cs.AnalysisConv(operator()), torch.randn(1, 2, 5, 6, dtype=torch.complex64)
    assert_near(conv(x), conv(x.real) + 1j * conv(x.imag))
    counts = torch.randint(60_000, (1, 1, 5, 6))
    assert torch.equal(conv(counts.to(torch.uint16)), conv(counts.float()))


def test_loss_is_equation_18():
    op, x = operator((3, 4), dtype=torch.float64), torch.randn(9, 3, 4).double()
    matrix = op.matrix()
    data = torch.log(1 + 7 * (x.flatten(1) @ matrix.T) ** 2).sum() / 9
    rank = -torch.logdet(matrix.T @ matrix / 20) / 12 / torch.tensor(12.0).double().log()
    coherence = -torch.log(1 - (matrix @ matrix.T).triu(1) ** 2).sum()
    assert_near(cs.CosparseLoss(7, 5, 0.3)(op, x), data + 5 * rank + 0.3 * coherence, 1e-10)


@pytest.mark.parametrize(
    "mistake, cause",
    [
        (lambda: cs.AnalysisOperator((3, 3), (4, 4, 4)), "one for each axis"),
        (lambda: cs.AnalysisOperator((3,) * 4), "one to three"),
        (lambda: cs.AnalysisOperator.from_factors([torch.zeros(2, 2)]), "row of zeros"),
        (lambda: operator()(torch.ones(5, 3, 4)), r"\(3, 3\).*\(5, 3, 4\)"),
        (lambda: cs.AnalysisConv(operator())(torch.ones(5, 5)), "batch, channels"),
        (lambda: cs.AnalysisConv(operator(), padding_mode="wrap"), "padding_mode"),
        (lambda: cs.AnalysisConv(operator()).adjoint(torch.ones(1, 5, 4, 4)), "multiple of 16"),
        (lambda: cs.CosparseLoss()(operator((3, 3), (2, 4)), torch.ones(1, 3, 3)), "fewer filters"),
        (
            lambda: cs.CosparseLoss()(
                cs.AnalysisOperator.from_factors([torch.eye(2)[[0, 1, 1]]]), torch.ones(1, 2)
            ),
            "rows 1 and 2 .* equal",
        ),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()
