import numpy as np
import pytest

from harness.config.spec import ModelSpec
from harness.models import reference
from harness.models.layers import build_blueprint
from harness.models.weights import write_seeded
from harness.worker.network import Network, load_gradient

EVERY_LAYER = [
    {"conv": 4, "kernel": 3, "stride": 2},
    {"max_pool": 3, "stride": 2, "padding": 1},
    {"concat": [[{"conv": 2}], [{"max_pool": 3, "stride": 1, "padding": 1}, {"conv": 3, "kernel": 3}]]},
    {"avg_pool": 3, "stride": 2, "padding": 1},
    {"dense": 6},
    {"dense": 4, "activation": "none"},
]


@pytest.fixture
def network(tmp_path):
    write_seeded(build_blueprint(ModelSpec(name="all", shape=(2, 13, 15), layers=EVERY_LAYER)), 0, tmp_path)
    return Network(tmp_path)


def mean_loss(network, weights, order):
    logits = reference.forward(network.graph, weights, network.examples.astype(np.float64)[order])
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(order)), network.labels[order]])


def test_every_gradient_matches_finite_differences(network):
    order = network.order(7, seed=0)
    weights, folder = dict(network.weights("float64")), reference.expected_gradients(network, order)
    for name in network.graph.trainable:
        numeric = np.zeros_like(weights[name])
        for index in np.ndindex(numeric.shape):
            original = weights[name][index]
            for sign in (1, -1):
                weights[name][index] = original + sign * 1e-6
                numeric[index] += sign * mean_loss(network, weights, order) / 2e-6
            weights[name][index] = original
        assert np.abs(numeric).max() > 1e-4
        np.testing.assert_allclose(load_gradient(folder, name), numeric, atol=1e-7, err_msg=name)


def test_feeding_every_tie_changes_only_the_layers_before_the_pools(network):
    sound, tied = (reference.expected_gradients(network, [0], feeding_every_tie=each) for each in (False, True))
    names = network.graph.trainable
    changed = [name for name in names if not np.allclose(load_gradient(sound, name), load_gradient(tied, name))]
    assert changed == ["conv1.weight", "conv1.bias"]


def test_weights_follow_the_seed_and_biases_are_not_zero(network, tmp_path):
    blueprint = build_blueprint(ModelSpec(name="all", shape=(2, 13, 15), layers=EVERY_LAYER))
    for seed in (0, 1):
        (folder := tmp_path / str(seed)).mkdir()
        write_seeded(blueprint, seed, folder)
        for (_, ours), (_, theirs) in zip(network.weights("f4"), Network(folder).weights("f4"), strict=True):
            assert np.array_equal(ours, theirs) == (seed == 0)
            assert ours.all()


def test_a_large_batch_is_in_no_regular_order(network):
    order = network.order(64, seed=0)
    assert set(order) == {0, 1, 2, 3}
    assert all(order[period:] != order[:-period] for period in range(1, 33))
