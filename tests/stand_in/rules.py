"""What CUDA refuses of one kernel, where the CPU would run it."""

import torch
from torch import Tag

from stand_in.memory import on_device, tensors_in

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_SOLVERS = {"_linalg_eigh", "_linalg_svd", "_linalg_check_errors", "linalg_eig"}
"""They read a status back."""
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}
_UNREPEATABLE = {
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "fractional_max_pool2d_backward"),
    *("fractional_max_pool3d_backward", "grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    *("upsample_linear1d_backward", "upsample_bicubic2d_backward", "upsample_trilinear3d_backward"),
    *("reflection_pad1d_backward", "reflection_pad3d_backward", "_ctc_loss_backward"),
    *("nll_loss2d_forward", "histc"),
}
"""Most of those that the documentation of `torch.use_deterministic_algorithms` names."""


def waits(op, args):
    """Whether the host must wait for the device, or copy to it, in order to launch this."""
    if op._opname in _INDEXING:
        return any(i.dtype == torch.bool or not on_device(i) for i in tensors_in(args[1]))
    reads = {Tag.data_dependent_output, Tag.dynamic_output_shape}
    return op._opname in _SOLVERS or not reads.isdisjoint(op.tags)


def check(op, args, kwargs, given, written):
    """Raises what CUDA would, for a kernel on the device."""
    name = op._opname
    if name in _INDEXING:  # The indices may be the host's.
        given = tensors_in(args[0], args[2:])
    takes_numbers = name not in ("cat", "stack") and not name.startswith("_fused_")
    operands = [tensor for tensor in given if tensor.dim() or not takes_numbers]
    if not all(map(on_device, operands + written)):
        raise RuntimeError(f"Expected all tensors to be on the same device ({op})")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found 'cpu' ({op})")
    if op.namespace == "mkldnn" or name == "histogram":
        raise NotImplementedError(f"Could not run {op} with arguments from the 'CUDA' backend")
    if name in _PRODUCTS and not (given[0].is_floating_point() or given[0].is_complex()):
        raise NotImplementedError(f"{name}_cuda is not implemented for {given[0].dtype}")
    if name in _UNREPEATABLE and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name}_cuda does not have a deterministic implementation")
    if name.startswith("_fused_"):
        for together in zip(*(tensors for tensors in args[:3] if tensors), strict=True):
            if len({(tensor.dtype, tensor.squeeze().stride()) for tensor in together}) > 1:
                raise RuntimeError(f"{name} needs weights, gradients and moments of one layout")
