"""MMD², HSIC and CKA as PyTorch losses, in linear memory. They need the extra `torch`.

They run on the device of their tensors, and work under `torch.compile`.

Examples
--------
>>> import torch
>>> x, y = torch.zeros(4, 1, requires_grad=True), torch.ones(4, 1)
>>> kstat.torch.mmd2(x, y, kernel=kstat.kernels.Linear()).backward()
>>> x.grad.ravel()
tensor([-0.5000, -0.5000, -0.5000, -0.5000])
"""

from kstat._utils.extras import require

require("torch", "torch")

from kstat.torch._losses import cka, hsic, mmd2  # noqa: E402

__all__ = ["cka", "hsic", "mmd2"]
