# Written by tools/generate.py from the source. Do not edit.
from collections.abc import Sequence
from typing import Any

from paddle import Tensor

def abs(x: Tensor) -> Tensor:
    """Take the absolute value of each element.

    Formula:
        out = |x|

    The gradient at 0 is 0.

    Args:
        x: Any shape, floating-point or a signed integer.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.abs(np.float32([-2, 0, 3]))
        array([2., 0., 3.], dtype=float32)
    """

def adamw_(
    param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    grad: Tensor,
    step: Tensor,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-08,
    weight_decay: float = 0.01,
) -> None:
    """Update one parameter and its two moments in place, as `torch.optim.AdamW` does.

    Formula:
        exp_avg = beta1 * exp_avg + (1 - beta1) * grad
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * grad^2
        direction = exp_avg / (1 - beta1^step) / (sqrt(exp_avg_sq / (1 - beta2^step)) + eps)
        param = param * (1 - lr * weight_decay) - lr * direction

    The op has no gradient, so call it where none is recorded, as under `torch.no_grad()`.

    A new `lr` makes no new plan. In a compiled graph, pass `lr` as a tensor with one element, so
    that a new value compiles nothing. The other four numbers are constants of a plan or a graph.

    Args:
        param: Any shape, floating-point. It is written.
        exp_avg, exp_avg_sq: The shape and dtype of `param`. They are written, and start as zeros.
        grad: The shape of `param`. Its dtype too, or half precision beside a float32 `param`.
        step: One element, int64 or float32, on the device of `param`. It is 1 in the first call.
            It is not written, so add 1 to it before each later call.
        lr: The learning rate.
        beta1, beta2: How much of each moment is kept. From 0 up to 1, but not 1.
        eps: Added to the divisor.
        weight_decay: Times `lr`, the fraction by which `param` shrinks.

    Raises:
        ValueError: If `step` is below 1, or `lr` is negative, or either is not finite. Nothing is
            written then. Only the CPU kernel checks these two values.

    Example:
        >>> param, grad = np.array([1, 1], np.float32), np.array([3, -5], np.float32)
        >>> exp_avg, exp_avg_sq = np.zeros_like(param), np.zeros_like(param)
        >>> uo.numpy.adamw_(param, exp_avg, exp_avg_sq, grad, np.array([1]), lr=0.1)
        >>> param
        array([0.899, 1.099], dtype=float32)
    """

def add(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """Add two tensors, with broadcasting.

    Formula:
        out = x + alpha * y

    Args:
        x: Any shape, floating-point or a signed integer.
        y: A shape that broadcasts with `x`, the dtype of `x`.
        alpha: The factor of `y`. For integer tensors it must be an int.

    Returns:
        The broadcast shape, the dtype of `x`.

    Example:
        >>> uo.numpy.add(np.float32([[1, 2], [3, 4]]), np.float32([10, 20]), alpha=2)
        array([[21., 42.],
               [23., 44.]], dtype=float32)
    """

def add_(x: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """Add a tensor to `x` in place.

    Formula:
        x += alpha * y

    Args:
        x: Any shape, floating-point or a signed integer. It is written in place.
        y: A shape that broadcasts to the shape of `x`, the dtype of `x`.
        alpha: The factor of `y`. For integer tensors it must be an int.

    Returns:
        `x` itself.

    Example:
        >>> x = np.float32([1, 2])
        >>> uo.numpy.add_(x, np.float32([10, 20])) is x
        True
        >>> x
        array([11., 22.], dtype=float32)
    """

def add_rms_norm(
    x: Tensor, residual: Tensor, gamma: Tensor, eps: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Add a residual to `x`, and apply `rms_norm` to the sum.

    Formula:
        total = x + residual
        rstd = 1 / sqrt(mean(total^2) + eps)
        y = total * rstd * gamma

    As in `rms_norm`, `gamma` may have several dimensions.

    Args:
        x: `[..., H]`, floating-point.
        residual: The shape and dtype of `x`.
        gamma: `[H]`, the dtype of `x` or float32.
        eps: Added to the mean square.

    Returns:
        y: The shape and dtype of `x`.
        rstd: `[..., 1]`, float32 (float64 if `x` is float64).
        total: The shape and dtype of `x`. It is the residual of the next layer.

    Example:
        >>> x, residual = np.float32([[0, -4]]), np.float32([[1, -3]])
        >>> y, rstd, total = uo.numpy.add_rms_norm(x, residual, np.float32([1, 2]))
        >>> total
        array([[ 1., -7.]], dtype=float32)
        >>> y
        array([[ 0.2, -2.8]], dtype=float32)
    """

def add_rms_norm_quant(
    x: Tensor, residual: Tensor, gamma: Tensor, smooth: Tensor | None = None, eps: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Add a residual to `x`, apply `rms_norm`, and quantize each row to int8.

    Formula:
        total = x + residual
        normalized = total / sqrt(mean(total^2) + eps) * gamma
        y, scale = dynamic_quant(normalized, smooth)

    `normalized` is not rounded to the dtype of `x`. So an element of `y` may differ by one from
    what the separate ops give. The op is for serving: no result has a gradient, not even `total`.

    Args:
        x: `[..., H]`, floating-point.
        residual: The shape and dtype of `x`.
        gamma: `[H]`, the dtype of `x` or float32.
        smooth: `[H]`, the dtype of `x`. A factor for each column, applied before quantizing.
        eps: Added to the mean square.

    Returns:
        y: The shape of `x`, int8.
        scale: `[...]`, float32.
        total: The shape and dtype of `x`.

    Example:
        >>> x, residual = np.float32([[0, -4]]), np.float32([[1, -3]])
        >>> y, scale, total = uo.numpy.add_rms_norm_quant(x, residual, np.float32([1, 2]))
        >>> y
        array([[   9, -127]], dtype=int8)
        >>> y * scale  # Before quantizing, these were 0.2 and -2.8.
        array([[ 0.1984, -2.8   ]], dtype=float32)
    """

def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: Sequence[int] = (
        -1,
        -1,
    ),
    softcap: float = 0.0,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    generator: Any | None = None,
    lse_gradient: bool = False,
) -> tuple[Tensor, Tensor]:
    """Scaled dot-product attention, with grouped key heads, masks, a window, a bias and dropout.

    Formula:
        scores = scale * q @ k^T
        scores = softcap * tanh(scores / softcap)     if softcap is not 0
        scores = scores + bias                        minus infinity where a key is hidden
        lse = log(sum(exp(scores)) + exp(sinks))
        out = dropout(exp(scores - lse)) @ v

    A query sees a key only if `mask`, `causal` and `window` all allow it. `causal` and `window`
    line up the last query with the last key: the own key of query `i` is `i + keys - queries`.
    A query that sees no key gives zeros. Its `lse` is minus infinity, or its sink if there is one.

    **`lse` has no gradient unless you pass `lse_gradient=True`.** Pass it whenever the loss depends
    on `lse`, for example through `merge_attention`. Otherwise `lse` counts as a constant, and the
    gradients of `q`, `k`, `bias` and `sinks` lack the part that comes through it.

    On the CPU, memory grows linearly with the sequence length, apart from a mask or a bias and its
    gradient. Keys that `causal` or `window` hide cost no time.

    Args:
        q: `[batch, heads, queries, width]`, floating-point.
        k: `[batch, key_heads, keys, width]`, the dtype of `q`. `heads` is a multiple of
            `key_heads`, and consecutive query heads share a key head.
        v: `[batch, key_heads, keys, value_width]`, the dtype of `q`.
        mask: Broadcasts to `[batch, heads, queries, keys]`, bool. True means that the query sees
            the key.
        causal: Whether to hide the keys after a query's own.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        window: `[left, right]`: how many keys a query sees before and after its own. -1 is
            unlimited. For a model's `sliding_window=W`, pass `causal=True, window=[W - 1, -1]`.
        softcap: Limits the scaled scores to between `-softcap` and `softcap`. 0 is no limit.
        bias: Broadcasts to `[batch, heads, queries, keys]`, the dtype of `q` or float32. Minus
            infinity hides a key. It has a gradient.
        sinks: `[heads]`, the dtype of `q` or float32. One more logit in each softmax, which has no
            value. It has a gradient.
        dropout: The probability of dropping each weight after the softmax. The others are divided
            by `1 - dropout`. It does not change `lse`. Pass 0 for evaluation.
        generator: The source of the random numbers, or None for the framework's default one.
            With `dropout=0` it is not used, and does not advance.
        lse_gradient: Whether a gradient flows through `lse`.

    Returns:
        out: `[batch, heads, queries, value_width]`, the dtype of `q`.
        lse: `[batch, heads, queries]`, float32 (float64 for float64). The logarithm of each
            softmax's denominator.

    Example:
        >>> q = k = np.zeros((1, 1, 3, 2), np.float32)  # Equal scores give the mean of the values.
        >>> v = np.array([2, 4, 8], np.float32).reshape(1, 1, 3, 1)
        >>> out, lse = uo.numpy.attention(q, k, v, causal=True, window=[1, -1])
        >>> out.ravel()
        array([2., 3., 6.], dtype=float32)
    """

def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int = -100
) -> tuple[Tensor, Tensor]:
    """The cross-entropy loss of each row of logits, for a target class.

    Formula:
        lse[i] = log(sum(exp(logits[i])))
        loss[i] = lse[i] - logits[i, target[i]]

    The caller reduces the losses. For the usual mean, divide their sum by the number of rows that
    are not ignored. Half-precision logits are summed in float32, so do not cast them first.

    On the CPU, a target that is out of range is an error. Other devices would have to synchronise
    to report it. There, and in the reference, that row's results and gradient are NaN.

    Args:
        logits: `[N, C]`, floating-point.
        target: `[N]`, int32 or int64. The class of each row, from 0 to `C - 1`, or `ignore_index`.
        ignore_index: A row with this target is skipped. Its `loss`, `lse` and gradient are 0, even
            if its logits are NaN.

    Returns:
        loss: `[N]`, float32 (float64 for float64).
        lse: `[N]`, the dtype of `loss`. It carries no gradient.

    Raises:
        IndexError: If a target is out of range, on the CPU.

    Example:
        >>> logits = np.log(np.array([[1, 1, 2], [5, 5, 5]], np.float32))
        >>> loss, lse = uo.numpy.cross_entropy(logits, np.array([2, -100]))
        >>> loss  # -log(2 / 4), and an ignored row
        array([0.6931, 0.    ], dtype=float32)
    """

def dropout(x: Tensor, p: float = 0.5, generator: Any | None = None) -> tuple[Tensor, Tensor]:
    """Set random elements to zero, and scale up the others.

    Formula:
        kept = uniform(0, 1) >= p    # Drawn for each element.
        y = x / (1 - p) if kept else 0

    The same seed gives the same mask on the same kind of device. The CPU and Ascend give
    different masks.

    Args:
        x: Any shape with `N` elements, floating-point.
        p: The probability that an element is set to zero, from 0 to 1.
        generator: A random generator of the framework. By default, its global generator.

    Returns:
        y: The shape and dtype of `x`.
        mask: `[16 * ceil(N / 128)]`, uint8. It has one bit for each element, lowest bit first. The
            bit is 1 if the element was kept.

    Example:
        >>> y, mask = uo.numpy.dropout(np.ones(100, np.float32), 0.75, np.random.default_rng(0))
        >>> np.unique(y)
        array([0., 4.], dtype=float32)
        >>> kept = np.unpackbits(mask, bitorder="little")[:100]
        >>> np.array_equal(y, 4 * kept)
        True
    """

def dynamic_quant(x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Quantize each row to int8, with a scale of its own.

    Formula:
        row = x * smooth
        scale = max(|row|) / 127
        y = round(row / scale)    # Ties round to even.

    A row of zeros gives zeros. A row with a NaN or an infinity also gives zeros in `y`, and its
    scale is then NaN or infinite.

    Args:
        x: `[..., H]`, floating-point.
        smooth: `[H]`, the dtype of `x`. A factor for each column, as in SmoothQuant.

    Returns:
        y: The shape of `x`, int8.
        scale: `[...]`, float32.

    Example:
        >>> y, scale = uo.numpy.dynamic_quant(np.float32([[254, -100, 5]]))
        >>> y
        array([[127, -50,   2]], dtype=int8)
        >>> scale
        array([2.], dtype=float32)
    """

def gated_activation(gate: Tensor, up: Tensor, activation: str = "silu") -> Tensor:
    """Apply an activation to `gate`, and multiply the result by `up`.

    Formula:
        out = activation(gate) * up

    The backward saves only `gate` and `up`, and computes the activation again. If the two are
    halves of one tensor and the activation is `"silu"`, `swiglu` does the same.

    Args:
        gate: Any shape, floating-point.
        up: The shape and dtype of `gate`.
        activation: `"silu"`, `"gelu"` for the exact GELU, or `"gelu_tanh"` for its approximation.

    Returns:
        The shape and dtype of `gate`.

    Example:
        >>> gate, up = np.array([0, 1, 20], np.float32), np.array([5, 2, -3], np.float32)
        >>> uo.numpy.gated_activation(gate, up)
        array([  0.    ,   1.4621, -60.    ], dtype=float32)
    """

def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Apply the Gaussian error linear unit (GELU) to each element.

    Formula:
        "none": out = x * (1 + erf(x / sqrt(2))) / 2
        "tanh": out = x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2

    Args:
        x: Any shape, floating-point.
        approximate: `"none"` for the exact function, or `"tanh"` for the approximation.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.gelu(np.float32([-1, 0, 1]))
        array([-0.1587,  0.    ,  0.8413], dtype=float32)
    """

def grouped_matmul(x: Tensor, weight: Tensor, offsets: Tensor, transpose: bool = False) -> Tensor:
    """Multiply each group of rows by its own weight, as the experts of a layer do.

    Formula:
        rows = offsets[e - 1] : offsets[e]    # The first group starts at 0.
        out[rows] = x[rows] @ weight[e]

    A group may be empty. The rows after the last group give zeros.

    Args:
        x: `[M, K]`, floating-point.
        weight: `[E, K, N]`, or `[E, N, K]` with `transpose`. The dtype of `x`.
        offsets: `[E]`, int32 or int64. The end of each group, as `moe_group` returns it.
        transpose: Whether each weight is stored as `[N, K]`.

    Returns:
        `[M, N]`, the dtype of `x`.

    Raises:
        ValueError: If `offsets` decreases. Only the CPU kernel checks this.
        IndexError: If an offset is negative or above `M`. Only the CPU kernel checks this.

    Example:
        >>> x, weight = np.float32([[1], [2], [3]]), np.float32([[[10]], [[100]]])
        >>> uo.numpy.grouped_matmul(x, weight, np.int64([2, 3])).ravel()
        array([ 10.,  20., 300.], dtype=float32)
    """

def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize each row to mean 0 and variance 1, then scale and shift it.

    Formula:
        mean = sum(x) / H
        rstd = 1 / sqrt(sum((x - mean)^2) / H + eps)
        y = (x - mean) * rstd * weight + bias

    A row is the last dimensions of `x`, which `normalized_shape` lists. It has `H` elements.

    Args:
        x: `[..., *normalized_shape]`, floating-point.
        normalized_shape: The sizes of the last dimensions of `x`. There must be at least one.
        weight, bias: The shape `normalized_shape`, the dtype of `x` or float32. If both are given,
            they must have the same dtype.
        eps: Added to the variance.

    Returns:
        y: The shape and dtype of `x`.
        mean, rstd: The shape of `x` with 1 for each normalized dimension, float32 (float64 if `x`
            is float64).

    Example:
        >>> y, mean, rstd = uo.numpy.layer_norm(np.float32([[1, 5]]), [2])
        >>> y
        array([[-1.,  1.]], dtype=float32)
        >>> mean.item(), round(rstd.item(), 4)
        (3.0, 0.5)
    """

def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: int = -100, softcap: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The cross-entropy loss of `x @ weight.T`, without holding all of those logits.

    Formula:
        logits = x @ weight.T
        logits = softcap * tanh(logits / softcap), if softcap is not 0
        loss, lse = cross_entropy(logits, target, ignore_index)

    This is the last layer of a language model together with its loss. The logits are computed a
    block at a time, and the backward computes them again. A gradient that is not needed, such as
    that of a frozen `weight`, is not computed. On the CPU, ignored rows take almost no time.

    On the CPU, a target that is out of range is an error. Other devices would have to synchronise
    to report it. There, and in the reference, that row's results are NaN, and so are the gradients.

    Args:
        x: `[N, H]`, floating-point.
        weight: `[C, H]`, the dtype of `x`. This is how a linear layer of torch stores it.
        target: `[N]`, int32 or int64. The class of each row, from 0 to `C - 1`, or `ignore_index`.
        ignore_index: A row with this target is skipped. Its `loss`, `lse` and gradient are 0, and
            it adds nothing to the gradient of `weight`.
        softcap: The largest magnitude that a logit can have, as in Gemma 2. 0 means no cap.

    Returns:
        loss: `[N]`, float32 (float64 for float64). The caller reduces it.
        lse: `[N]`, the dtype of `loss`. It carries no gradient.

    Raises:
        IndexError: If a target is out of range, on the CPU.

    Example:
        >>> x = np.array([[1, 0], [0, 1]], np.float32)
        >>> weight = np.log(np.array([[1, 5], [1, 5], [2, 5]], np.float32))
        >>> loss, lse = uo.numpy.linear_cross_entropy(x, weight, np.array([2, 0]))
        >>> loss  # -log(2 / 4) and -log(5 / 15)
        array([0.6931, 1.0986], dtype=float32)
    """

def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """Collect the elements of `x` where `mask` is true.

    Formula:
        out = x[mask]    # After both are broadcast to one shape.

    The length of the result depends on the data, so on a device the call waits for the stream.

    Args:
        x: Any shape and dtype.
        mask: A shape that broadcasts with `x`, bool.

    Returns:
        `[number of true elements]`, the dtype of `x`. The elements are in row-major order.

    Example:
        >>> x = np.float32([[1, -2], [-3, 4]])
        >>> uo.numpy.masked_select(x, x > 0)
        array([1., 4.], dtype=float32)
    """

def matmul(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transpose: bool = False
) -> Tensor:
    """Multiply by a weight matrix and add a bias, as a linear layer does.

    Formula:
        out = x @ weight + bias

    Products of float16 or bfloat16 values are summed in float32, and the result is rounded once.

    Args:
        x: `[..., K]`, floating-point.
        weight: `[K, N]`, or `[N, K]` with `transpose`. The dtype of `x`.
        bias: `[N]`, the dtype of `x`.
        transpose: Whether `weight` is stored as `[N, K]`, as in `torch.nn.Linear`.

    Returns:
        `[..., N]`, the dtype of `x`.

    Example:
        >>> x, weight = np.float32([[1, 2]]), np.float32([[1, 0, 3], [0, 1, 4]])
        >>> uo.numpy.matmul(x, weight, np.float32([0, 0, 100]))
        array([[  1.,   2., 111.]], dtype=float32)
    """

def merge_attention(
    out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor
) -> tuple[Tensor, Tensor]:
    """Join the results of attention over two sets of keys into the result over both.

    Formula:
        lse = log(exp(lse_a) + exp(lse_b))
        out = out_a * exp(lse_a - lse) + out_b * exp(lse_b - lse)

    A side whose `lse` is minus infinity has no keys, and its `out` is ignored. All four inputs have
    a gradient. To train through this op, call `attention` with `lse_gradient=True`.

    Args:
        out_a: `[..., width]`, floating-point. The result over the first set of keys.
        lse_a: `[...]`, float32 (float64 for float64). Its `lse`.
        out_b: The shape and dtype of `out_a`. The result over the second set.
        lse_b: The shape and dtype of `lse_a`.

    Returns:
        out: The shape and dtype of `out_a`.
        lse: The shape and dtype of `lse_a`.

    Example:
        >>> a, b, lse = np.float32([[2]]), np.float32([[4]]), np.float32([0])
        >>> uo.numpy.merge_attention(a, lse, b, lse)
        (array([[3.]], dtype=float32), array([0.6931], dtype=float32))
    """

def moe_gating_topk(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Choose the `k` most probable experts for each token.

    Formula:
        scores = softmax(logits)
        experts = indices of the k largest scores, largest first
        weights = scores[experts]

    The weights are not renormalized; `moe_route` can do that. In a tie, the lower index wins. A row
    with a NaN gives NaN weights, but its experts are still distinct and in range.

    Args:
        logits: `[..., E]`, floating-point. `E` is the number of experts.
        k: How many experts each token gets, from 1 to `E`.

    Returns:
        weights: `[..., k]`, the dtype of `logits`.
        experts: `[..., k]`, int32.

    Example:
        >>> weights, experts = uo.numpy.moe_gating_topk(np.log(np.float32([[1, 4, 2, 3]])), 2)
        >>> weights
        array([[0.4, 0.3]], dtype=float32)
        >>> experts
        array([[1, 3]], dtype=int32)
    """

def moe_group(
    tokens: Tensor, experts: Tensor, num_experts: int, first: int = 0, count: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort the copies of tokens by expert, and say where each expert's rows end.

    Formula:
        permuted, rows = moe_permute(tokens, experts)
        offsets[e] = number of copies whose expert is from first to first + e

    With `count`, only the copies for the experts from `first` to `first + count - 1` are kept. Use
    this when each rank holds some of the experts. The other copies get the row -1, which
    `moe_unpermute` skips. `permuted` still has `N * K` rows, and the unused ones are zeros.

    Args:
        tokens: `[N, H]`, floating-point.
        experts: `[N, K]`, int32 or int64. The `K` experts of each token.
        num_experts: The number of experts on all ranks together.
        first: The first expert to keep. It must be 0 unless `count` is given.
        count: How many experts to keep. By default, all.

    Returns:
        permuted: `[N * K, H]`, the dtype of `tokens`.
        rows: `[N * K]`, int32. Copy `j` of token `t` is in row `rows[t * K + j]` of `permuted`.
        offsets: `[count]`, int64. The end of each expert's rows, for `grouped_matmul`.

    Raises:
        IndexError: If an expert is not from 0 to `num_experts - 1`. Only the CPU kernel checks
            this.

    Example:
        >>> tokens, experts = np.float32([[10], [20]]), np.int32([[2, 0], [1, 0]])
        >>> permuted, rows, offsets = uo.numpy.moe_group(tokens, experts, 3)
        >>> permuted.ravel()
        array([10., 20., 20., 10.], dtype=float32)
        >>> offsets
        array([2, 3, 4])
    """

def moe_permute(tokens: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    """Copy each token once for each of its experts, and sort the copies by expert.

    Formula:
        order = stable_argsort(flatten(experts))
        rows[order[i]] = i
        permuted[rows[t * K + j]] = tokens[t]

    Args:
        tokens: `[N, H]`, floating-point.
        experts: `[N, K]`, int32 or int64. The `K` experts of each token.

    Returns:
        permuted: `[N * K, H]`, the dtype of `tokens`.
        rows: `[N * K]`, int32. Copy `j` of token `t` is in row `rows[t * K + j]` of `permuted`.
            Pass it to `moe_unpermute`.

    Raises:
        IndexError: If an expert is negative. Only the CPU kernel checks this.

    Example:
        >>> tokens, experts = np.float32([[10], [20]]), np.int32([[2, 0], [1, 0]])
        >>> permuted, rows = uo.numpy.moe_permute(tokens, experts)
        >>> permuted.ravel()
        array([10., 20., 20., 10.], dtype=float32)
        >>> rows
        array([3, 0, 2, 1], dtype=int32)
    """

def moe_route(
    logits: Tensor,
    k: int,
    bias: Tensor | None = None,
    scoring: str = "softmax",
    renormalize: bool = True,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Choose `k` experts for each token, as the routers of Mixtral, Qwen and DeepSeek do.

    Formula:
        scores = softmax(logits) or sigmoid(logits)
        experts = indices of the k largest of scores + bias, within the best groups
        weights = scores[experts]
        weights = weights / (sum(weights) + 1e-20)    # Only with renormalize.
        weights = weights * scale

    The experts are listed best first. In a tie, the lower index wins. A NaN ranks as infinity.

    With `groups`, the experts are split into that many equal groups of consecutive experts. Only
    the experts of the best `top_groups` groups can be chosen. With a bias, a group is ranked by the
    sum of its two largest values of `scores + bias`. Otherwise it is ranked by its best score.

    Args:
        logits: `[..., E]`, floating-point. `E` is the number of experts.
        k: How many experts each token gets, from 1 to `E / groups * top_groups`.
        bias: `[E]`, the dtype of `logits` or float32. It changes which experts are chosen, but is
            not part of their weights. Its gradient is zero.
        scoring: `"softmax"` or `"sigmoid"`.
        renormalize: Whether to divide each token's weights by their sum.
        groups: The number of groups. It must divide `E`.
        top_groups: How many groups to keep, from 1 to `groups`.
        scale: The factor of the weights.

    Returns:
        weights: `[..., k]`, the dtype of `logits`.
        experts: `[..., k]`, int32.

    Example:
        >>> weights, experts = uo.numpy.moe_route(np.log(np.float32([[1, 6, 1, 2]])), 2)
        >>> weights
        array([[0.75, 0.25]], dtype=float32)
        >>> experts
        array([[1, 3]], dtype=int32)
    """

def moe_unpermute(permuted: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Add up the experts' results for each token, with the router's weights.

    Formula:
        out[t] = sum over j of weights[t, j] * permuted[rows[t * K + j]]

    Args:
        permuted: `[R, H]`, floating-point. The experts' results. `R` is usually `N * K`.
        rows: `[N * K]`, int32 or int64, as `moe_permute` or `moe_group` returns it. A negative row
            is skipped.
        weights: `[N, K]`, the dtype of `permuted`. If that is float16 or bfloat16, float32 is
            allowed too.

    Returns:
        `[N, H]`, the dtype of `permuted`.

    Raises:
        IndexError: If a row is `R` or more. Only the CPU kernel checks this.

    Example:
        >>> permuted, rows = np.float32([[10], [20], [30], [40]]), np.int32([3, 0, 2, 1])
        >>> uo.numpy.moe_unpermute(permuted, rows, np.float32([[0.5, 0.5], [1, 0]]))
        array([[25.],
               [30.]], dtype=float32)
    """

def mul(x: Tensor, y: Tensor) -> Tensor:
    """Multiply two tensors element by element, with broadcasting.

    Formula:
        out = x * y

    Args:
        x: Any shape, floating-point or a signed integer.
        y: A shape that broadcasts with `x`, the dtype of `x`.

    Returns:
        The broadcast shape, the dtype of `x`.

    Example:
        >>> uo.numpy.mul(np.float32([[1, 2], [3, 4]]), np.float32([10, -1]))
        array([[10., -2.],
               [30., -4.]], dtype=float32)
    """

def paged_attention(
    q: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    cu_seqlens_q: Sequence[int],
    seqlens_k: Sequence[int],
    causal: bool = True,
    window_left: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Attention of packed queries over a paged cache, for decoding, prefill or a mixture.

    Formula:
        queries = cu_seqlens_q[i] to cu_seqlens_q[i + 1]
        k[j] = key_cache[block_table[i, j // block_size], j % block_size]    for j < seqlens_k[i]
        out[queries], lse[queries] = attention(q[queries], k, v)             with v like k

    The caches are those of `scatter_kv_cache`, and must already hold the new tokens. Slots and
    entries of the table that no query sees may hold anything. In each sequence, the last query
    lines up with the last key. A query that sees no key gives zeros, and an `lse` of minus
    infinity. There is no gradient.

    Args:
        q: `[tokens, heads, width]`, floating-point.
        key_cache: `[blocks, block_size, key_heads, width]`, the dtype of `q`. `heads` is a multiple
            of `key_heads`.
        value_cache: `[blocks, block_size, key_heads, value_width]`, the dtype of `q`.
        block_table: `[sequences, blocks_per_sequence]`, int32 or int64. The blocks of each
            sequence, in order.
        cu_seqlens_q: The running totals of the sequences' queries, from 0 to `tokens`.
        seqlens_k: The number of keys in each sequence, with those of the new tokens.
        causal: Whether to hide the keys after a query's own.
        window_left: How many keys a query sees before its own. -1 is unlimited.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        softcap: Turns each scaled score `s` into `softcap * tanh(s / softcap)`. 0 is no limit.

    Returns:
        out: `[tokens, heads, value_width]`, the dtype of `q`.
        lse: `[tokens, heads]`, float32 (float64 for float64). The logarithm of each softmax's
            denominator.

    Raises:
        ValueError: If the lengths do not fit `q` and `block_table`.
        IndexError: On the CPU, if a block that a query sees is not in the caches.

    Example:
        >>> q, keys = np.zeros((1, 1, 2), np.float32), np.zeros((2, 2, 1, 2), np.float32)
        >>> values = np.array([1, 100, 2, 6], np.float32).reshape(2, 2, 1, 1)
        >>> table = np.array([[1, 0]], np.int32)  # The three values are 2, 6 and 1.
        >>> out, lse = uo.numpy.paged_attention(q, keys, values, table, [0, 1], [3])
        >>> out.ravel()
        array([3.], dtype=float32)
    """

def quant_grouped_matmul(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    dtype: Any,
    transpose: bool = False,
) -> Tensor:
    """Multiply each group of int8 rows by its own int8 weight, and scale the result.

    Formula:
        rows = offsets[e - 1] : offsets[e]    # The first group starts at 0.
        out[rows] = (x[rows] @ weight[e]) * x_scale[rows, None] * weight_scale[e]

    This is `quant_matmul` with the groups of `grouped_matmul`. The rows after the last group give
    zeros.

    Args:
        x: `[M, K]`, int8.
        weight: `[E, K, N]`, or `[E, N, K]` with `transpose`, int8.
        offsets: `[E]`, int32 or int64. The end of each group, as `moe_group` returns it.
        x_scale: `[M]`, float32.
        weight_scale: `[E, N]`, float32.
        dtype: The floating-point dtype of the result.
        transpose: Whether each weight is stored as `[N, K]`.

    Returns:
        `[M, N]`, in `dtype`.

    Raises:
        ValueError: If `offsets` decreases. Only the CPU kernel checks this.
        IndexError: If an offset is negative or above `M`. Only the CPU kernel checks this.

    Example:
        >>> x, weight = np.int8([[1], [2], [3]]), np.int8([[[10]], [[100]]])
        >>> scales = np.float32([1, 1, 1]), np.float32([[0.5], [2]])
        >>> uo.numpy.quant_grouped_matmul(x, weight, np.int64([2, 3]), *scales, "float32").ravel()
        array([  5.,  10., 600.], dtype=float32)
    """

def quant_matmul(
    x: Tensor,
    weight: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    dtype: Any,
    bias: Tensor | None = None,
    transpose: bool = False,
) -> Tensor:
    """Multiply int8 activations by an int8 weight, and scale the result.

    Formula:
        out = (x @ weight) * x_scale[..., None] * weight_scale + bias

    The products are summed exactly, in int32.

    Args:
        x: `[..., K]`, int8, as `dynamic_quant` returns it.
        weight: `[K, N]`, or `[N, K]` with `transpose`, int8, as `quantize_weight` returns it.
        x_scale: `[...]`, float32. One scale for each row of `x`.
        weight_scale: `[N]`, float32. One scale for each column of the result.
        dtype: The floating-point dtype of the result.
        bias: `[N]`, float32 or `dtype`.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        `[..., N]`, in `dtype`.

    Example:
        >>> x, weight = np.int8([[1, 2]]), np.int8([[10, 1], [20, 1]])
        >>> uo.numpy.quant_matmul(x, weight, np.float32([0.5]), np.float32([1, 2]), "float32")
        array([[25.,  3.]], dtype=float32)
    """

def quantize_weight(
    weight: Tensor, bits: int = 8, group_size: int = 0, transpose: bool = False
) -> tuple[Tensor, Tensor]:
    """Quantize a weight to 8 or 4 bits, for `weight_only_matmul`.

    Formula:
        scale = max(|group|) / 127    # Divided by 7 for 4 bits.
        packed = round(group / scale)

    A group is `group_size` consecutive values along `K`, or all `K` of them if `group_size` is 0.
    There are `G = ceil(K / group_size)` groups. A group with a NaN or an infinity gives zeros in
    `packed`, and its scale is then NaN or infinite.

    Args:
        weight: `[K, N]`, or `[N, K]` with `transpose`, floating-point. For 4 bits, its last
            dimension must be a multiple of 8.
        bits: 8 or 4.
        group_size: How many values along `K` share one scale, or 0 for all.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        packed: For 8 bits, int8 in the shape of `weight`. For 4 bits, int32 with a last dimension
            that is 8 times shorter. Each int32 holds eight signed values, lowest bits first.
        scale: The dtype of `weight`. It is `[N]` if `group_size` is 0. Otherwise it is `[G, N]`, or
            `[N, G]` with `transpose`.

    Example:
        >>> packed, scale = uo.numpy.quantize_weight(np.float32([[254, 1], [-100, -127]]))
        >>> packed
        array([[ 127,    1],
               [ -50, -127]], dtype=int8)
        >>> scale
        array([2., 1.], dtype=float32)
    """

def rms_norm(x: Tensor, gamma: Tensor, eps: float = 1e-06) -> tuple[Tensor, Tensor]:
    """Divide each row by its root mean square, then scale it by `gamma`.

    Formula:
        rstd = 1 / sqrt(mean(x^2) + eps)
        y = x * rstd * gamma

    `gamma` may have several dimensions. The mean is then over as many last dimensions of `x`, and
    each of them has size 1 in `rstd`.

    Args:
        x: `[..., H]`, floating-point.
        gamma: `[H]`, the dtype of `x` or float32.
        eps: Added to the mean square.

    Returns:
        y: The shape and dtype of `x`.
        rstd: `[..., 1]`, float32 (float64 if `x` is float64).

    Example:
        >>> y, rstd = uo.numpy.rms_norm(np.float32([[1, -7]]), np.float32([1, 2]))
        >>> y
        array([[ 0.2, -2.8]], dtype=float32)
        >>> rstd
        array([[0.2]], dtype=float32)
    """

def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Rotate pairs of columns of `x` by the angles whose cosines and sines are given.

    Formula:
        out[..., :R] = x[..., :R] * cos + rotate(x[..., :R]) * sin
        out[..., R:] = x[..., R:]

    `rotate` turns each pair `(a, b)` into `(-b, a)`. The tables have one entry for each rotated
    column, so each angle is in them twice. Tables of half the width of `x` rotate only its first
    half. All three tensors get gradients.

    Args:
        x: `[..., D]`, floating-point.
        cos, sin: `[..., R]`, where `R` is even and at most `D`. The other dimensions broadcast to
            those of `x`. Both have the dtype of `x`, or both are float32 beside half precision.
        interleaved: If true, columns `2i` and `2i + 1` are a pair. If false, `i` and `i + R / 2`.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> x = np.array([1, 2, 3], np.float16)
        >>> cos, sin = np.zeros(2, np.float32), np.ones(2, np.float32)  # A quarter turn.
        >>> uo.numpy.rotary_embedding(x, cos, sin)
        array([-2.,  1.,  3.], dtype=float16)
    """

def scatter_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    """Write the keys and values of new tokens into a paged cache, in place.

    Formula:
        key_cache[slots[t] // block_size, slots[t] % block_size] = key[t]
        value_cache[slots[t] // block_size, slots[t] % block_size] = value[t]

    A negative slot is padding, and is skipped. The other slots should all differ. If two are equal,
    the later token wins on the CPU. There is no gradient.

    Args:
        key: `[tokens, heads, width]`, floating-point or int8.
        value: `[tokens, heads, value_width]`, the dtype of `key`.
        key_cache: `[blocks, block_size, heads, width]`, the dtype of `key`. It is written.
        value_cache: `[blocks, block_size, heads, value_width]`, the dtype of `key`. It is written.
        slots: `[tokens]`, int32 or int64. Where each token goes.

    Raises:
        IndexError: On the CPU, if a slot is beyond the caches. Nothing is written then.

    Example:
        >>> keys, values = np.zeros((2, 2, 2, 1, 1), np.float32)
        >>> new = np.array([5, 7], np.float32).reshape(2, 1, 1)
        >>> uo.numpy.scatter_kv_cache(new, new, keys, values, np.array([3, -1]))
        >>> keys.ravel()
        array([0., 0., 0., 5.], dtype=float32)
    """

def sign(x: Tensor) -> Tensor:
    """Take the sign of each element.

    Formula:
        out = 1 if x > 0, -1 if x < 0, else 0

    A NaN gives 0. The gradient is 0 everywhere.

    Args:
        x: Any shape, floating-point or a signed integer.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.sign(np.float32([-2, 0, 3, np.nan]))
        array([-1.,  0.,  1.,  0.], dtype=float32)
    """

def silu(x: Tensor) -> Tensor:
    """Apply the sigmoid linear unit (SiLU, or swish) to each element.

    Formula:
        out = x / (1 + exp(-x))

    Args:
        x: Any shape, floating-point.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.silu(np.float32([-1, 0, 1]))
        array([-0.2689,  0.    ,  0.7311], dtype=float32)
    """

def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """Turn the values along one dimension into probabilities.

    Formula:
        out = exp(x) / sum(exp(x))    # The sum is along dim.

    Args:
        x: Any shape, floating-point.
        dim: The dimension along which the results add up to 1.

    Returns:
        The shape and dtype of `x`.

    Example:
        >>> uo.numpy.softmax(np.log(np.float32([[1, 3], [2, 2]])))
        array([[0.25, 0.75],
               [0.5 , 0.5 ]], dtype=float32)
    """

def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """Multiply the second half of `x` by the SiLU of its first half.

    Formula:
        gate, up = split(x, 2, dim)
        out = silu(gate) * up

    Args:
        x: `[..., 2 * H, ...]`, floating-point. The size of dimension `dim` must be even.
        dim: The dimension to split.

    Returns:
        `[..., H, ...]`, the dtype of `x`.

    Example:
        >>> uo.numpy.swiglu(np.float32([0, 1, 5, 10]))
        array([0.    , 7.3106], dtype=float32)
    """

def swiglu_quant(x: Tensor, smooth: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Apply `swiglu`, and quantize each row of its result to int8.

    Formula:
        y, scale = dynamic_quant(swiglu(x), smooth)

    The result of `swiglu` is not rounded to the dtype of `x`. So an element of `y` may differ by
    one from what the two separate ops give.

    Args:
        x: `[..., 2 * H]`, floating-point.
        smooth: `[H]`, the dtype of `x`. A factor for each column, applied before quantizing.

    Returns:
        y: `[..., H]`, int8.
        scale: `[...]`, float32.

    Example:
        >>> x = np.float32([[20, 20, 12.7, -5]])  # silu(20) is 20, so swiglu gives 254 and -100.
        >>> y, scale = uo.numpy.swiglu_quant(x)
        >>> y
        array([[127, -50]], dtype=int8)
        >>> scale
        array([2.], dtype=float32)
    """

def top_k_top_p(logits: Tensor, k: Tensor | None = None, p: Tensor | None = None) -> Tensor:
    """Set the logits outside the top `k`, and then outside the top-`p` mass, to minus infinity.

    Formula:
        out[logits < k-th largest logit] = -inf
        mass = cumsum(softmax(out))    # From the least likely token upward.
        out[mass <= 1 - p] = -inf

    - Logits that equal the k-th largest stay, so more than `k` may remain.
    - Among equal logits, `p` removes the one with the lower index first.
    - The largest logit always stays.
    - A NaN ranks as infinity. `p` removes nothing from a row that has a NaN or plus infinity.

    Args:
        logits: `[..., V]`, floating-point.
        k: `[...]`, int32 or int64, one for each row. A value below 1, or of `V` or more, removes
            nothing.
        p: `[...]`, the dtype of `logits` or float32, one for each row.

    Returns:
        The shape and dtype of `logits`.

    Example:
        >>> logits = np.float32([[1, 4, 2, 3]])  # The probabilities are 3%, 64%, 9% and 24%.
        >>> uo.numpy.top_k_top_p(logits, k=np.int32([3]))
        array([[-inf,   4.,   2.,   3.]], dtype=float32)
        >>> uo.numpy.top_k_top_p(logits, p=np.float32([0.8]))
        array([[-inf,   4., -inf,   3.]], dtype=float32)
    """

def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Sequence[int],
    cu_seqlens_k: Sequence[int],
    causal: bool = False,
    window: Sequence[int] = (
        -1,
        -1,
    ),
    scale: float | None = None,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`attention` on each sequence of a packed batch, with no padding.

    Formula:
        queries = cu_seqlens_q[i] to cu_seqlens_q[i + 1]
        keys = cu_seqlens_k[i] to cu_seqlens_k[i + 1]
        out[queries], lse[queries] = attention(q[queries], k[keys], v[keys])

    A query never sees a key of another sequence. In each sequence, `causal` and `window` line up
    the last query with the last key. A sequence may be empty. A query that sees no key gives
    zeros, and an `lse` of minus infinity. `lse` has no gradient.

    Args:
        q: `[tokens, heads, width]`, floating-point.
        k: `[key_tokens, key_heads, width]`, the dtype of `q`. `heads` is a multiple of `key_heads`.
        v: `[key_tokens, key_heads, value_width]`, the dtype of `q`.
        cu_seqlens_q: The running totals of the sequences' queries, from 0 to `tokens`.
        cu_seqlens_k: The running totals of their keys, from 0 to `key_tokens`.
        causal: Whether to hide the keys after a query's own.
        window: `[left, right]`: how many keys a query sees before and after its own. -1 is
            unlimited.
        scale: Multiplies `q @ k^T`. The default is `1 / sqrt(width)`.
        softcap: Turns each scaled score `s` into `softcap * tanh(s / softcap)`. 0 is no limit.

    Returns:
        out: `[tokens, heads, value_width]`, the dtype of `q`.
        lse: `[tokens, heads]`, float32 (float64 for float64). The logarithm of each softmax's
            denominator.

    Raises:
        ValueError: If the running totals do not go from 0 to the number of tokens, if they fall,
            or if the two lists have different lengths.

    Example:
        >>> q = k = np.zeros((3, 1, 2), np.float32)  # Equal scores give the mean of the values.
        >>> v = np.array([2, 4, 8], np.float32).reshape(3, 1, 1)
        >>> out, lse = uo.numpy.varlen_attention(q, k, v, [0, 2, 3], [0, 2, 3])
        >>> out.ravel()
        array([3., 3., 8.], dtype=float32)
    """

def weight_only_matmul(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    bias: Tensor | None = None,
    group_size: int = 0,
    transpose: bool = False,
) -> Tensor:
    """Multiply floating-point activations by an int8 or int4 weight.

    Formula:
        out = x @ ((weight + offset) * scale) + bias

    Only `x` and `bias` get gradients.

    Args:
        x: `[..., K]`, floating-point.
        weight: `[K, N]`, or `[N, K]` with `transpose`, int8. Or int32, with eight 4-bit values in
            each element of its last dimension. `quantize_weight` returns both kinds.
        scale: The dtype of `x`. It is `[N]` if `group_size` is 0. Otherwise it is `[G, N]`, or
            `[N, G]` with `transpose`, where `G = ceil(K / group_size)`.
        offset: The shape and dtype of `scale`. It is minus the zero point.
        bias: `[N]`, the dtype of `x`.
        group_size: How many values along `K` share one scale, or 0 for all.
        transpose: Whether `weight` is stored as `[N, K]`.

    Returns:
        `[..., N]`, the dtype of `x`.

    Example:
        >>> packed, scale = uo.numpy.quantize_weight(np.float32([[254, 1], [-100, -127]]))
        >>> uo.numpy.weight_only_matmul(np.float32([[1, 1]]), packed, scale)
        array([[ 154., -126.]], dtype=float32)
    """

# The namespaces of plugins.
def __getattr__(name: str) -> Any: ...
