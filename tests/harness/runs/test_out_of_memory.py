import pytest

from harness.environments.recipe import shipped_recipes
from harness.runs.failures import Shortage, read_shortage

TEXTS = [recipe.out_of_memory for recipe in shipped_recipes()]
THEANO_ON_CUDA = """\
GpuArrayException: cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY: out of memory
Apply node that caused the error: GpuDnnConv{algo='small'}(GpuContiguous.0, GpuContiguous.0)
Inputs shapes: [(32, 3, 99, 99), (16, 3, 5, 5), (), 'No shapes']
"""


@pytest.mark.parametrize(
    ("text", "shortage"),
    [
        (THEANO_ON_CUDA, Shortage("device", None, "GpuDnnConv", [[32, 3, 99, 99], [16, 3, 5, 5], []])),
        ("RuntimeError: BaseCorrMM: Failed to allocate output of 64 x 64 x 55 x 55", Shortage("host")),
        (
            "_ArrayMemoryError: Unable to allocate 1.50 GiB for an array with shape (4, 5) and data type float64",
            Shortage("host", 3 * 2**29, None, [[4, 5]]),
        ),
        (
            "error while running Conv node. Failed to allocate memory for requested buffer of size 4096",
            Shortage("host", 4096, "Conv"),
        ),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 512 bytes.", Shortage("host", 512)),
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB.", Shortage("device", 2**21)),
        ("RuntimeError: Invalid buffer size: 36.00 GiB", Shortage("device", 36 * 2**30)),
        ("terminate called after throwing an instance of 'std::bad_alloc'", Shortage("host")),
        ("ValueError: shapes (1,2) and (3,4) not aligned", None),
        ("ImportError: libx.so: failed to map segment from shared object", None),
    ],
)
def test_messages(text, shortage):
    assert read_shortage(text, TEXTS) == shortage


def test_what_depends_on_the_run():
    assert read_shortage("libx.so: failed to map segment from shared object", TEXTS, limited=True) == Shortage("host")
    assert read_shortage("ResourceExhausted: Out of memory", TEXTS, on_device=True) == Shortage("device")
