"""NNabla's gradients against finite differences of its own forward pass, since its wheel ships no tests."""

import nnabla as nn
import nnabla.functions as nf
import numpy as np
import pytest

IMAGE = (2, 4, 6, 5)
LABELS = np.array([[0], [3]], np.int32)
STEP = 1e-2
CASES = {
    "convolution": (lambda x, w, b: nf.convolution(x, w, b, pad=(1, 1)), [IMAGE, (3, 4, 3, 3), (3,)]),
    "strided_convolution": (lambda x, w: nf.convolution(x, w, stride=(2, 2)), [IMAGE, (3, 4, 2, 2)]),
    "grouped_convolution": (lambda x, w: nf.convolution(x, w, group=2, dilation=(2, 1)), [IMAGE, (2, 2, 2, 2)]),
    "affine": (nf.affine, [(2, 6), (6, 4), (4,)]),
    "max_pooling": (lambda x: nf.max_pooling(x, (3, 3), (2, 2), pad=(1, 1)), [IMAGE]),
    "average_pooling": (lambda x: nf.average_pooling(x, (2, 2)), [IMAGE]),
    "relu": (nf.relu, [IMAGE]),
    "sigmoid": (nf.sigmoid, [IMAGE]),
    "tanh": (nf.tanh, [IMAGE]),
    "softmax": (nf.softmax, [(2, 5)]),
    "cross_entropy": (lambda x: nf.softmax_cross_entropy(x, nn.Variable.from_numpy_array(LABELS)), [(2, 5)]),
    "concatenate": (lambda a, b: nf.concatenate(a, b, axis=1), [(2, 3), (2, 4)]),
    "broadcast_product": (nf.mul2, [IMAGE, (1, 4, 1, 1)]),
    "mean": (lambda x: nf.mean(x, (2, 3)), [IMAGE]),
    "transpose": (lambda x: nf.transpose(x, (0, 2, 3, 1)), [IMAGE]),
}


def spaced(generator, shape):
    """No two values, and no value and zero, lie within a step, so that no kink is stepped over."""
    count = int(np.prod(shape))
    return ((generator.permutation(count) - count // 2 + 0.5) * 3 * STEP).reshape(shape).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    function, shapes = CASES[name]
    generator = np.random.default_rng(0)
    inputs = [nn.Variable.from_numpy_array(spaced(generator, shape), need_grad=True) for shape in shapes]
    output = function(*inputs)
    weights = generator.standard_normal(output.shape).astype(np.float32)
    output.forward()
    for each in inputs:
        each.grad.zero()
    output.backward(weights)

    def loss(variable, index, value):
        variable.d[index] = value
        output.forward()
        return np.sum(output.d.astype(np.float64) * weights)

    for each in inputs:
        numeric = np.zeros(each.shape)
        for index in np.ndindex(*each.shape):
            value = each.d[index]
            numeric[index] = (loss(each, index, value + STEP) - loss(each, index, value - STEP)) / (2 * STEP)
            each.d[index] = value
        assert np.linalg.norm(each.g - numeric) < 1e-2 * np.linalg.norm(numeric)
