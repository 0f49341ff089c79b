"""Recognises each framework's way of saying that memory ran out, and reads what it says."""

import ast
import math
import re
from dataclasses import dataclass

_ON_DEVICE = re.compile(
    r"CUDA_ERROR_OUT_OF_MEMORY|CUDA (error: |failure 2: )?out of memory|cudaErrorMemoryAllocation"
    r"|CU(DNN|BLAS)_STATUS_(INTERNAL_ERROR_DEVICE_)?ALLOC(ATION)?_FAILED|MPS backend out of memory"
    r"|CL_MEM_OBJECT_ALLOCATION_FAILURE"
)
# These come from whichever allocator the run's device uses.
_ON_EITHER = re.compile(
    r"memory error in alloc|ResourceExhausted|Failed to allocate memory for requested buffer"
    r"|Available memory of \d+ is smaller than requested"
)
_ON_HOST = re.compile(
    r"MemoryError|std::bad_alloc|bad allocation|Failed to allocate (output|working memory)|can't allocate memory"
    r"|Cannot allocate memory|Memory allocation (still )?failed|cannot allocate (memory|TLS)|out of memory allocating",
    re.IGNORECASE,
)
# Without a limit these have other usual causes: a noexec mount, too many processes.
_UNDER_A_LIMIT = re.compile(
    r"failed to map segment|cannot map zero-fill pages|Thread creation failed|pthread_create( has)? failed"
    r"|can't start new thread|Resource temporarily unavailable|could not create a primitive"
)
_ASKED = re.compile(
    r"(?:allocate|buffer of size|requested bytes of|Failed to allocate|bytes:) (\d[\d.]*) ?(bytes|[KMGTPE]i?B)?(?! x)\b"
)
_OPERATOR = re.compile(r"Apply node that caused the error: (\w+)|while running (\w+) node")
_SHAPES = re.compile(r"^Inputs shapes: (\[.*\])$", re.MULTILINE)
_ARRAY_SHAPE = re.compile(r"for an array with shape (\([\d, ]*\))")


@dataclass(frozen=True)
class Shortage:
    where: str
    requested_bytes: int | None = None
    operator: str | None = None
    shapes: list[list[int]] | None = None


def read_shortage(text: str, *, limited: bool = False, on_device: bool = False) -> Shortage | None:
    if _ON_DEVICE.search(text) or (on_device and _ON_EITHER.search(text)):
        where = "device"
    elif _ON_EITHER.search(text) or _ON_HOST.search(text) or (limited and _UNDER_A_LIMIT.search(text)):
        where = "host"
    else:
        return None
    operator = _OPERATOR.search(text)
    return Shortage(where, _requested_bytes(text), operator and (operator[1] or operator[2]), _shapes(text))


def _requested_bytes(text: str) -> int | None:
    if not (asked := _ASKED.search(text)):
        return None
    unit = asked[2] or "bytes"
    try:
        return math.ceil(math.ldexp(float(asked[1]), 10 * "bKMGTPE".index(unit[0])))
    except ValueError:
        return None


def _shapes(text: str) -> list[list[int]] | None:
    try:
        if listed := _SHAPES.search(text):
            return [list(shape) for shape in ast.literal_eval(listed[1]) if isinstance(shape, tuple)]
        if single := _ARRAY_SHAPE.search(text):
            return [list(ast.literal_eval(single[1]))]
    except (ValueError, SyntaxError):
        pass
    return None
