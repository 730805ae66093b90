"""Turns a function that computes a scalar loss and its gradients together into a differentiable operator.

A scalar loss can form its gradient while each tile is still in cache, so backward only scales it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Evaluation(NamedTuple):
    """A loss and, for each input, its gradient or None."""

    value: Tensor
    gradients: Sequence[Tensor | None] = ()
    rows: Tensor | None = None  # if set, the gradients cover only these rows, and are zero elsewhere


def _scaled(gradient: Tensor, scale: Tensor, rows: Tensor | None, row_count: int) -> Tensor:
    if rows is None:
        return gradient * scale
    if gradient.is_contiguous():
        whole, factor = gradient.new_empty(row_count, *gradient.shape[1:]), scale.item()  # only CPUs pick rows
        if gradient[0].numel() < 1 << 14:
            return whole.zero_().index_add_(0, rows, gradient, alpha=factor)
        parts = dict(zip(rows.tolist(), gradient, strict=True))
        for row, destination in enumerate(whole):  # long rows are worth writing only once
            torch.mul(parts[row], factor, out=destination) if row in parts else destination.zero_()
        return whole
    return _scaled(gradient.mT.contiguous(), scale, rows, row_count).mT


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "coalign's fused losses have no second derivative, so create_graph=True cannot pass through "
            "them. For MMD, wrap a kernel in a function (lambda rows: kernel(rows)) to use plain autograd."
        )


def _evaluated(evaluate: Callable[..., Evaluation], inputs: list[Tensor], *arguments: Any) -> Evaluation:
    if torch._C._is_any_autocast_enabled() and not inputs[0].is_meta:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return evaluate(inputs, *arguments)
    return evaluate(inputs, *arguments)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        with torch._C._AutoDispatchBelowADInplaceOrView():  # as in a custom operator: no view bookkeeping
            value, gradients, ctx.rows = _evaluated(*call)
        ctx.row_count = inputs[0].shape[0]
        ctx.save_for_backward(*gradients)
        return value

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivatives()
        saved = ctx.saved_tensors
        last_use = not torch._C._autograd._get_current_graph_task_keep_graph()
        if last_use and ctx.rows is None:  # hand the gradients over instead of copying them
            ctx.maybe_clear_saved_tensors()
            if not (scale.is_cpu and scale.item() == 1):
                torch._foreach_mul_([gradient for gradient in saved if gradient is not None], scale)
            return None, *saved
        return None, *[None if g is None else _scaled(g, scale, ctx.rows, ctx.row_count) for g in saved]


def fused_operator(schema: str) -> Callable[[Callable[..., Evaluation]], Callable[..., Tensor]]:
    """Decorate `evaluate(inputs, wanted, *options) -> Evaluation` to get `loss(inputs, *options) -> Tensor`.

    `inputs` are the differentiable tensors, all float32 or all float64, and `wanted` says which need a
    gradient. `schema` declares the options. torch.compile sees one opaque `coalign::` operator; eager calls
    bypass the dispatcher, which would cost as much as a small loss.
    """

    def decorate(evaluate: Callable[..., Evaluation]) -> Callable[..., Tensor]:
        traceable = _register(evaluate.__name__, schema, partial(_evaluated, evaluate))

        def loss(inputs: list[Tensor], *options: Any) -> Tensor:
            recording = torch.is_grad_enabled()
            wanted = [recording and tensor.requires_grad for tensor in inputs]
            if torch.compiler.is_compiling():
                return traceable(inputs, wanted, *options)[0]
            return _Eager.apply((evaluate, inputs, wanted, *options), *inputs)

        loss.__doc__ = evaluate.__doc__
        return loss

    return decorate


def _register(name: str, schema: str, evaluate: Callable[..., Evaluation]) -> Callable[..., list[Tensor]]:
    """The operator returns the value, then the wanted gradients, each laid out like its input."""

    def run(inputs: list[Tensor], wanted: list[bool], *options: Any) -> list[Tensor]:
        with torch.no_grad():
            value, gradients, rows = evaluate(inputs, wanted, *options)
            outputs = [value.clone()]
            for tensor, gradient, keep in zip(inputs, gradients, wanted, strict=False):
                if keep and gradient is not None:
                    if rows is not None:
                        gradient = _scaled(gradient, value.new_ones(()), rows, len(tensor))
                    outputs.append(torch.empty_like(tensor).copy_(gradient))
        return outputs

    def shapes(inputs: list[Tensor], wanted: list[bool], *options: Any) -> list[Tensor]:
        gradients = [torch.empty_like(tensor) for tensor, keep in zip(inputs, wanted, strict=True) if keep]
        return [inputs[0].new_empty(()), *gradients]

    def save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        ctx.wanted = inputs[1]
        ctx.save_for_backward(*output[1:])
        ctx.mark_non_differentiable(*output[1:])

    def backward(ctx: Any, upstream: list[Tensor]) -> tuple[Any, ...]:
        _refuse_second_derivatives()
        saved = iter(ctx.saved_tensors)
        gradients = [next(saved) * upstream[0] if keep else None for keep in ctx.wanted]
        return gradients, *[None] * (len(ctx.needs_input_grad) - 1)

    operator = torch.library.custom_op(
        f"coalign::{name}",
        run,
        mutates_args=(),
        schema=f"(Tensor[] inputs, bool[] wanted, {schema}) -> Tensor[]",
    )
    operator.register_fake(shapes)
    operator.register_autograd(backward, setup_context=save)
    return operator
