"""The least that an adapter can be. This library runs no network, so it is measured by a script."""

import scaler  # noqa: F401

from harness.worker.adapter import Adapter, Effective, UnsupportedError


class ScalerAdapter(Adapter):
    def load(self, network):
        raise UnsupportedError("It runs no network. Use workload=script.")

    def compile(self, inputs, labels, kernels):
        raise UnsupportedError("It runs no network. Use workload=script.")

    def effective(self):
        return Effective("cpu", None, None, 1)


ADAPTER = ScalerAdapter
