"""A script for the first release's interface. The seed picks how it ends."""

import time


def setup(job):
    assert (job.batch, job.dtype, job.device, job.device_index, job.threads) == (1, "float32", "cpu", 0, 1)
    return job.seed


def step(seed):
    if seed == 1:
        raise ValueError("seed 1 fails")
    if seed == 2:
        time.sleep(600)
