"""The losses: values against the reference, and gradients against dense autograd."""

import warnings
from functools import partial

import numpy as np
import pytest

import kstat
from kstat.kernels import (
    Auto,
    Delta,
    Distance,
    Gaussian,
    InverseMultiquadric,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    RationalQuadratic,
)
from kstat.kernels._base import Scaled, Sum

torch = pytest.importorskip("torch")
losses = pytest.importorskip("kstat.torch")

WIDTHS = [1.0, 2.5, 0.7]
KERNELS = {
    "gaussian": Gaussian(1.5),
    "laplacian": Laplacian(3.0),
    "matern 1/2": Matern(2.0, nu=0.5),
    "matern 3/2": Matern(2.0),
    "matern 5/2": Matern(2.0, nu=2.5),
    "multiquadric": InverseMultiquadric(1.5),
    "quadratic": RationalQuadratic(1.5),
    "quadratic 0.3": RationalQuadratic(1.5, alpha=0.3),
    "distance": Distance(),
    "distance 0.5": Distance(0.5),
    "distance 1.5": Distance(1.5),
    "linear": Linear(),
    "polynomial 1": Polynomial(1),
    "polynomial 3": Polynomial(3, 0.5, 0.2),
    "gaussian by column": Gaussian(WIDTHS),
    "laplacian by column": Laplacian(WIDTHS),
    "5 bandwidths": sum(Gaussian(2.0**k) for k in range(-2, 3)),
    "20 bandwidths": sum(0.05 * Gaussian(1.5**k) for k in range(-8, 12)),
    "5 laplacians": sum(Laplacian(2.0**k) for k in range(5)),
    "one metric": Gaussian(1.0) + 2 * (Matern(3.0, nu=0.5) + Distance()),
    "many metrics": Gaussian(WIDTHS) + Laplacian(2.0) + 0.1 * Linear() + Polynomial(2, 1.0, 0.1),
}
SOME = ["gaussian", "laplacian", "distance", "linear", "many metrics"]
TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-10}

each_loss = pytest.mark.parametrize("name", ["mmd2", "hsic", "cka"])
each_estimator = pytest.mark.parametrize("estimator", ["unbiased", "biased"])
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=["float32", "float64"])


@pytest.fixture(params=["cpu"] + ["cuda"] * torch.cuda.is_available())
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _one_thread():
    """On small tensors, PyTorch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def draw(g, device):
    def two(*shape, dtype=torch.float64):
        """Two tensors that are dependent, and differ in distribution."""
        x, noise = g.normal(size=(2, *shape))
        return [
            torch.tensor(one, dtype=dtype, device=device, requires_grad=True)
            for one in (x, 0.7 + x + noise)
        ]

    return two


def power(squares, exponent):
    """With a slope of 0 at 0."""
    apart = squares > 0
    return torch.where(apart, squares, 1.0) ** exponent * apart


def gram(kernel, rows):
    match kernel:
        case Sum():
            return gram(kernel.left, rows) + gram(kernel.right, rows)
        case Scaled():
            return kernel.factor * gram(kernel.kernel, rows)
        case Linear():
            rows = rows - rows.detach().mean(0)  # which no statistic sees
            return rows @ rows.T
        case Polynomial():
            return (kernel.scale * rows @ rows.T + kernel.offset) ** kernel.degree
    rows = rows / rows.new_tensor(getattr(kernel, "bandwidth", 1.0))
    if isinstance(kernel, Laplacian):
        return torch.exp(-torch.cdist(rows, rows, p=1))
    squares = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist") ** 2
    match kernel:
        case Gaussian():
            return torch.exp(-squares / 2)
        case Matern(nu=nu):
            s = power(2 * nu * squares, 0.5)
            return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s**2 / 3}[nu] * torch.exp(-s)
        case InverseMultiquadric():
            return (1 + squares) ** -0.5
        case RationalQuadratic(alpha=alpha):
            return (1 + squares / (2 * alpha)) ** -alpha
    return -power(squares, kernel.exponent / 2) / 2


def pair_weights(weights, n, unbiased):
    """Each row's share, and each pair's."""
    shares = torch.ones(n, dtype=torch.float64) if weights is None else weights.cpu().double()
    shares = shares / shares.sum()
    return shares, shares.outer(shares) * (1 - unbiased * torch.eye(n))


def dense_mmd2(x, y, kernel, estimator="unbiased", weights=(None, None)):
    k, m = gram(kernel, torch.cat([x, y])), len(x)
    a = pair_weights(weights[0], m, estimator == "unbiased")[1]
    b = pair_weights(weights[1], len(y), estimator == "unbiased")[1]
    a, b = a / a.sum(), b / b.sum()
    return (k[:m, :m] * a).sum() + (k[m:, m:] * b).sum() - 2 * a.sum(1) @ k[:m, m:] @ b.sum(1)


def dense_dependence(x, y, kernel, estimator="unbiased", weights=None, *, aligned):
    unbiased = estimator == "unbiased"
    shares, pairs = pair_weights(weights, len(x), unbiased)
    partners = shares * (1 - unbiased * torch.eye(len(x)))

    def centred(k):
        offsets = torch.linalg.solve(partners + partners.sum(1).diag(), (k * partners).sum(1))
        return k - offsets - offsets[:, None]

    left, right = kernel if isinstance(kernel, tuple) else (kernel, kernel)
    a, b = centred(gram(left, x)), centred(gram(right, y))
    if aligned:
        return (pairs * a * b).sum() / ((pairs * a * a).sum() * (pairs * b * b).sum()).sqrt()
    return (pairs * a * b).sum() / (1 - 3 * unbiased * shares @ shares)


DENSE = {
    "mmd2": dense_mmd2,
    "hsic": partial(dense_dependence, aligned=False),
    "cka": partial(dense_dependence, aligned=True),
}


def evaluate(loss, x, y, **options):
    """The value and both gradients."""
    value = loss(x, y, **options)
    return value.detach(), *torch.autograd.grad(value.sum(), (x, y))


def assert_close(found, expected, tolerance):
    """Each within the tolerance, relative to its largest cell."""
    for one, other in zip(found, expected, strict=True):
        one, other = one.detach().cpu().double(), other.detach().cpu().double()
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * float(other.abs().max()))


def in_double(*tensors):
    return [one.detach().cpu().double().requires_grad_() for one in tensors]


def check(name, x, y, tolerance=None, **options):
    """Against dense autograd in float64. Returns the value."""
    loss, tolerance = getattr(losses, name), tolerance or TOLERANCE[x.dtype]
    found = evaluate(loss, x, y, **options)
    assert all(one.dtype == x.dtype and one.device == x.device for one in found)
    expected = evaluate(DENSE[name], *in_double(x, y), **options)
    assert_close(found, expected, tolerance)
    assert_close([loss(x.detach(), y.detach(), **options)], expected[:1], tolerance)
    return float(found[0])


@each_loss
@each_estimator
@each_dtype
@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_each_kernel(draw, name, estimator, dtype, kernel):
    x, y = draw(37, 3, dtype=dtype)
    y = y[:30] if name == "mmd2" else y
    value = check(name, x, y, kernel=kernel, estimator=estimator)
    arrays = (one.detach().numpy() for one in in_double(x, y))
    expected = getattr(kstat.reference, name)(*arrays, kernel=kernel, estimator=estimator)
    assert value == pytest.approx(expected, rel=TOLERANCE[dtype])


@pytest.mark.usefixtures("each_simd_path")
@each_dtype
@pytest.mark.parametrize("name", ["mmd2", "cka"])
@pytest.mark.parametrize(
    ("n", "d"), [(5, 1), (17, 7), (33, 8), (64, 15), (65, 16), (129, 33), (257, 2), (21, 1030)]
)
def test_across_tile_edges(draw, name, dtype, n, d):
    x, y = draw(n, d, dtype=dtype)
    for kernel in (Gaussian(d**0.5), Laplacian(float(d)), Linear()):
        check(name, x, y[: n - (name == "mmd2")], kernel=kernel, estimator="biased")


@pytest.mark.usefixtures("each_simd_path")
@each_dtype
def test_each_slope_on_each_path(draw, dtype):
    for kernel in KERNELS.values():
        check("mmd2", *draw(19, 3, dtype=dtype), kernel=kernel, estimator="biased")


@pytest.mark.parametrize(("name", "n"), [("mmd2", 700), ("cka", 1100)])
def test_many_work_items_give_the_same_bits_on_any_threads(draw, name, n):
    x, y = draw(n, 9, dtype=torch.float32)
    check(name, x, y, kernel=Gaussian(3.0))
    found = []
    for threads in (1, 3):
        with kstat.options(threads=threads):
            found.append(evaluate(getattr(losses, name), x, y, kernel=Gaussian(3.0)))
    assert_close(*found, 0)


@each_loss
@each_estimator
@each_dtype
@pytest.mark.parametrize("kernel", [Linear(), 3 * Linear() + Linear()], ids=["one", "sum"])
def test_linear_kernels_by_their_features(g, name, estimator, dtype, kernel):
    x, y = (
        torch.tensor(one + 50, dtype=dtype).requires_grad_() for one in g.normal(size=(2, 40, 5))
    )
    shares = torch.tensor(g.random(40) + 0.5)
    for weights in ({}, {"weights": (shares, None) if name == "mmd2" else shares}):
        options = {"kernel": kernel, "estimator": estimator, **weights}
        with kstat.gram.using_routes("features") as taken:
            found = evaluate(getattr(losses, name), x, y, **options)
        assert taken[-1] == "features"
        assert_close(found, evaluate(DENSE[name], *in_double(x, y), **options), TOLERANCE[dtype])


@each_loss
@each_dtype
def test_wide_rows_on_a_grid(draw, name, dtype):
    """The values alone may come from integer products."""
    x, y = (one.detach().mul(4).round().requires_grad_() for one in draw(300, 96, dtype=dtype))
    check(name, x, y, kernel=Gaussian(40.0) + Gaussian(80.0))


@each_loss
@pytest.mark.parametrize("kernel", [None, Laplacian(), Matern() + Gaussian(1.0)], ids=str)
def test_the_median_is_held_constant(draw, name, kernel):
    x, y = draw(40, 3)
    arrays, unfitted = [one.detach().cpu().numpy() for one in (x, y)], kernel or Gaussian()
    fitted = unfitted.fit(*arrays) if name == "mmd2" else tuple(map(unfitted.fit, arrays))
    found = evaluate(getattr(losses, name), x, y, kernel=kernel)
    assert_close(found, evaluate(DENSE[name], *in_double(x, y), kernel=fitted), 1e-10)


@pytest.mark.parametrize("name", ["hsic", "cka"])
@each_dtype
def test_a_kernel_and_a_width_for_each_variable(draw, name, dtype):
    x, y = draw(30, 5, dtype=dtype)
    check(name, x, y[:, :2], kernel=(Laplacian(4.0), Polynomial()))
    check(name, x[:, :1], y, kernel=(Linear(), Distance()))
    check(name, x, y, kernel=(Distance() + Gaussian(2.0), Polynomial()))


@each_loss
@each_estimator
@pytest.mark.parametrize("kernel", SOME)
def test_weights(g, draw, device, name, estimator, kernel):
    a, b = torch.tensor(g.integers(0, 4, (2, 30)) * g.random((2, 30)), device=device)
    weights = (a, b) if name == "mmd2" else a
    check(name, *draw(30, 3), kernel=KERNELS[kernel], estimator=estimator, weights=weights)


@each_loss
@pytest.mark.parametrize("kernel", SOME)
def test_integer_weights_repeat_rows(g, draw, device, name, kernel):
    (x, y), counts = draw(20, 3), torch.tensor(g.integers(0, 4, 20), device=device)
    loss = partial(getattr(losses, name), kernel=KERNELS[kernel], estimator="biased")

    def repeated(x, y):
        return loss(x.repeat_interleave(counts, 0), y.repeat_interleave(counts, 0))

    weights = (counts, counts) if name == "mmd2" else counts
    assert_close(evaluate(loss, x, y, weights=weights), evaluate(repeated, x, y), 1e-10)


@each_loss
@pytest.mark.parametrize("shared", [False, True])
def test_batches(g, draw, device, name, shared):
    (x, y), weights = draw(3, 12, 2), torch.tensor(g.random((3, 12)) + 1, device=device)
    y, outer = y[0] if shared else y, x.new_tensor([1.0, -2.0, 0.5])

    def loss(x, y, w=weights):
        return getattr(losses, name)(x, y, weights=(w, None) if name == "mmd2" else w)

    def one_by_one(x, y):
        return outer * torch.stack(
            [loss(x[k], y if shared else y[k], weights[k]) for k in range(3)]
        )

    assert_close(evaluate(lambda x, y: outer * loss(x, y), x, y), evaluate(one_by_one, x, y), 1e-12)


@each_loss
def test_an_empty_batch(draw, name):
    value, *gradients = evaluate(getattr(losses, name), *draw(0, 6, 2))
    assert [value.shape, *(one.shape for one in gradients)] == [(0,), (0, 6, 2), (0, 6, 2)]


@each_loss
@pytest.mark.parametrize("side", [0, 1])
def test_a_gradient_to_one_side(draw, name, side):
    both, loss = draw(15, 2), getattr(losses, name)
    expected = evaluate(loss, *both)[1 + side]
    both[1 - side] = both[1 - side].detach()
    assert_close(torch.autograd.grad(loss(*both), both[side]), [expected], 1e-12)


@pytest.mark.parametrize("name", ["mmd2", "cka"])
@each_dtype
@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_coincident_rows(draw, name, dtype, kernel):
    x, y = draw(24, 3, dtype=dtype)
    with torch.no_grad():
        x[:8], y[:4] = x[8:16], x[8:12]
    check(name, x, y, kernel=kernel)


@pytest.mark.parametrize("name", ["mmd2", "cka"])
@each_dtype
@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize("kernel", [Distance(), Distance(1.5), Matern(3.0, nu=0.5)], ids=str)
def test_nearly_coincident_rows_at_a_kink(draw, name, dtype, d, kernel):
    """There the slope is huge, and multiplies a tiny difference."""
    x, y = draw(48, d, dtype=dtype)
    with torch.no_grad():
        x[:8] = x[8:16] + y[:8] * 10 * torch.finfo(dtype).eps ** 0.5
    check(name, x, y, 1e-3, kernel=kernel)
    # Saturated probabilities differ by far less than the rounding of their largest cell.
    x, y = (one.mul(60).softmax(1) for one in (x, y))
    found = evaluate(getattr(losses, name), x, y, kernel=kernel)
    expected = evaluate(DENSE[name], *in_double(x, y), kernel=kernel)
    for one, other in zip(found, expected, strict=True):
        assert one.abs().max() < 3 * other.abs().max()


@each_loss
@pytest.mark.parametrize("kernel", [None, Distance(), Laplacian(), Linear()], ids=str)
def test_constant_rows(device, name, kernel):
    x, y = (torch.full((9, 2), 0.3, device=device, requires_grad=True) for _ in range(2))
    for one in evaluate(getattr(losses, name), x, y, kernel=kernel):
        assert one.abs().max() < 1e-6


@each_loss
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e4), (torch.float64, 1e9)])
@pytest.mark.parametrize("d", [3, 40])
def test_rows_far_from_the_origin(draw, name, dtype, offset, d):
    x, y = (one + offset for one in draw(50, d, dtype=dtype))
    for kernel in (Gaussian(4.0), Laplacian(16.0), Distance(), Linear()):
        check(name, x, y, kernel=kernel)


@each_loss
@pytest.mark.parametrize("unit", [1e-22, 1e-12, 1e12, 1e22])
def test_any_unit(draw, name, unit):
    x, y = draw(20, 3, dtype=torch.float32)
    loss = getattr(losses, name)
    assert_close(evaluate(lambda x, y: loss(x * unit, y * unit), x, y), evaluate(loss, x, y), 1e-4)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_linear_cka_in_any_unit(draw, unit):
    x, y = draw(20, 3, dtype=torch.float32)
    check("cka", x * unit, y, kernel=Linear())


@each_loss
def test_one_huge_row(draw, name):
    x, y = draw(30, 3, dtype=torch.float32)
    with torch.no_grad():
        x[0] = 1e8
    check(name, x, y, kernel=Gaussian(1.5))


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(draw, device, name, dtype):
    (x, y), loss = draw(20, 3, dtype=dtype), getattr(losses, name)
    with torch.autocast(device, dtype):
        value, *gradients = evaluate(loss, x, y)
    assert [value.dtype, *(one.dtype for one in gradients)] == [torch.float32, dtype, dtype]
    expected = evaluate(loss, *in_double(x, y))
    assert_close([value], expected[:1], TOLERANCE[torch.float32])
    assert_close(gradients, expected[1:], torch.finfo(dtype).eps)


@each_loss
@pytest.mark.parametrize("kernel", SOME)
def test_strided_tensors_are_read_and_left_alone(draw, name, kernel):
    x, y = draw(3, 20)[0].T, draw(40, 6)[1][::2, ::2]
    before = x.clone(), y.clone()
    check(name, x, y, kernel=KERNELS[kernel])
    check(name, x[:, :1].expand(-1, 3), y, kernel=KERNELS[kernel])
    assert_close((x, y), before, 0)


@each_loss
def test_columns_integers_and_mixed_precision(draw, name):
    (x, y), loss = draw(20), getattr(losses, name)
    labels = y.detach().round().long()
    assert loss(x, labels) == loss(x[:, None], labels[:, None].double())
    assert loss(x.float(), y).dtype == torch.float64


@each_loss
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_cell_that_is_not_finite_spoils_only_its_member(draw, name, bad):
    x, y = draw(2, 8, 2)
    with torch.no_grad():
        x[0, 3, 1] = bad
    for one in evaluate(getattr(losses, name), x, y):
        assert one[0].isnan().all()
        assert one[1].isfinite().all()


@each_loss
@pytest.mark.parametrize("shape", [(8, 2), (2, 8, 2)], ids=str)
def test_opcheck(draw, name, shape):
    x, y = draw(*shape)
    weights, kernels = torch.ones_like(x[..., 0]), ("Gaussian,Linear", [1.0, -1.0, 2.0, 1.0, 0.0])
    y.requires_grad_(needs_y := len(shape) == 2)
    arguments = x, y, weights, None, *kernels, True, [True, needs_y]
    torch.library.opcheck(getattr(torch.ops.kstat, name).default, arguments)


@each_loss
@each_estimator
def test_gradcheck(draw, name, estimator):
    weights = [1, 2, 2, 3, 2, 1]
    options = {"estimator": estimator, "weights": (None, weights) if name == "mmd2" else weights}
    loss = partial(getattr(losses, name), kernel=KERNELS["many metrics"], **options)
    assert torch.autograd.gradcheck(loss, draw(6, 3), fast_mode=True)


@each_loss
@pytest.mark.parametrize("kernel", [None, KERNELS["many metrics"]], ids=["default", "sum"])
def test_compile(draw, name, kernel):
    def loss(x, y):
        weights = torch.arange(len(x), device=x.device) + 5.0
        weights = (weights, None) if name == "mmd2" else weights
        return 2 * getattr(losses, name)(x.tanh(), y, kernel=kernel, weights=weights)

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for n in (10, 13):  # the second compiles for any number of rows
        x, y = draw(n, 3)
        assert_close(evaluate(compiled, x, y), evaluate(loss, x, y), 1e-12)


def test_compile_takes_a_kernel_made_inside(draw):
    def loss(x, y):
        return losses.mmd2(x, y, kernel=Gaussian(2.0) + 2 * Laplacian(1.0))

    torch.compiler.reset()
    x, y = draw(9, 2)
    assert torch.compile(loss, fullgraph=True, backend="aot_eager")(x, y) == loss(x, y)


def test_compile_follows_a_changing_bandwidth(draw):
    torch.compiler.reset()
    compiled, (x, y) = torch.compile(losses.mmd2, fullgraph=True, backend="aot_eager"), draw(9, 2)
    for kernel in map(Gaussian, (1.0, 2.0, 3.0)):
        assert compiled(x, y, kernel=kernel) == losses.mmd2(x, y, kernel=kernel)


@each_loss
def test_a_second_derivative_is_refused(draw, name):
    x, y = draw(8, 2)
    (gradient,) = torch.autograd.grad(getattr(losses, name)(x, y), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (gradient.square().sum() + x.sum()).backward()


def test_a_gradient_under_vmap_is_refused(draw):
    with pytest.raises(RuntimeError, match="leading batch axis"):
        torch.vmap(losses.mmd2)(*draw(2, 8, 2)).sum().backward()


@each_loss
def test_forward_mode_is_refused(draw, name):
    x, y = (one.detach() for one in draw(8, 2))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        getattr(losses, name)(torch.autograd.forward_ad.make_dual(x, y), y)


@each_loss
@pytest.mark.parametrize(
    "kernel",
    [Auto(), Delta(), Gaussian() * Linear(), Gaussian().on([0]), Gaussian().rounded(), "rbf"],
    ids=str,
)
def test_unsupported_kernels(draw, name, kernel):
    with pytest.raises(TypeError, match=r"no gradient for .* it takes Gaussian"):
        getattr(losses, name)(*draw(8, 2), kernel=kernel)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: losses.mmd2(np.ones((8, 2)), x), TypeError, "x must be a real tensor"),
        (lambda x: losses.mmd2(x, x * 1j), TypeError, "y must be a real tensor"),
        (lambda x: losses.mmd2(x.to_sparse(), x), TypeError, "x must be dense"),
        (lambda x: losses.mmd2(x[:1], x), ValueError, "at least 2 rows"),
        (lambda x: losses.hsic(x[:3], x[:3]), ValueError, "at least 4 rows"),
        (lambda x: losses.mmd2(x[0, 0], x), ValueError, r"x has shape \(\)"),
        (lambda x: losses.mmd2(x[None, None], x), ValueError, "x has shape"),
        (lambda x: losses.mmd2(x[:, :0], x[:, :0]), ValueError, "x has shape"),
        (lambda x: losses.mmd2(x, x[:, :1]), ValueError, "2 columns, but y has 1"),
        (lambda x: losses.cka(x, x[:5]), ValueError, "8 rows, but y has 5"),
        (lambda x: losses.mmd2(x[None], x.expand(2, 8, 2)), ValueError, "batch of 1, but y of 2"),
        (lambda x: losses.mmd2(x, x.to("meta")), ValueError, "move both"),
        (lambda x: losses.mmd2(x, x, estimator="u"), ValueError, "estimator"),
        (lambda x: losses.mmd2(x, x, kernel=Gaussian(WIDTHS)), ValueError, "bandwidth"),
        (lambda x: losses.mmd2(x, x, kernel=Gaussian([1.0])), ValueError, "bandwidth"),
        (lambda x: losses.hsic(x, x, kernel=(Linear(),) * 3), ValueError, "one kernel or a pair"),
        (lambda x: losses.mmd2(x, x, weights=torch.ones(8)), TypeError, "a pair"),
        (lambda x: losses.hsic(x, x, weights=torch.ones(7)), ValueError, "each of 8 rows"),
        (lambda x: losses.hsic(x, x, weights=-torch.ones(8)), ValueError, "non-negative"),
        (lambda x: losses.hsic(x, x, weights=torch.zeros(8)), ValueError, "not all 0"),
        (lambda x: losses.hsic(x, x, weights=torch.ones(8) * 1j), TypeError, "real"),
        (lambda x: losses.hsic(x, x, weights=x[:, 0].abs()), ValueError, "weights.detach"),
        (lambda x: losses.hsic(x, x, weights=torch.arange(8) < 3), ValueError, "too few rows"),
        (lambda x: losses.mmd2(x, x, weights=(torch.eye(8)[0], None)), ValueError, "too few rows"),
        (lambda x: losses.mmd2(x * 1e200, x, kernel=Polynomial()), ValueError, "not finite"),
    ],
)
def test_bad_input(draw, call, error, message):
    with pytest.raises(error, match=message):
        call(draw(8, 2)[0])


@each_loss
def test_floats_warn_when_they_drop_a_gradient(draw, name):
    (x, y), statistic = draw(10, 2), partial(getattr(kstat, name), kernel=Gaussian(1.0))
    with pytest.warns(UserWarning, match="kstat.torch"):
        value = statistic(x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert statistic(x.detach(), y.detach()) == value
        with torch.no_grad():
            assert statistic(x, y) == value


def test_training_recovers_a_shift_and_a_scale(draw):
    noise = draw(100, 2, dtype=torch.float32)[0].detach()
    truth = noise.new_tensor([[2.0, -1.0], [0.5, 1.5]])
    target, learned = truth[0] + truth[1] * noise, torch.ones_like(truth, requires_grad=True)
    optimizer = torch.optim.Adam([learned], lr=0.1)
    for _ in range(150):
        optimizer.zero_grad()
        losses.mmd2(learned[0] + learned[1] * noise, target, estimator="biased").backward()
        optimizer.step()
    assert_close([learned], [truth], 0.02)
