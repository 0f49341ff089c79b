"""The least that an adapter can be. This library runs no network, so it is measured by a script."""

import scaler  # noqa: F401

from harness.contract.adapter import Adapter, Effective, UnsupportedError


class ScalerAdapter(Adapter):
    def load(self, model):
        raise UnsupportedError("It runs no network. Use workload=script.")

    def compile(self, feed):
        raise UnsupportedError("It runs no network. Use workload=script.")

    def effective(self):
        return Effective(device="cpu", threads=1)


ADAPTER = ScalerAdapter
