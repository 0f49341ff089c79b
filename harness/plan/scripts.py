"""What planning reads from a user's script, without running it."""

import ast
import functools

from harness.config.spec import DTYPES, RunSpec
from harness.errors import UsageError


def declared_dtype(spec: RunSpec) -> str | None:
    file = spec.workload.options.get("path") if spec.workload.name == "script" else None
    declared = _declared_in(file.read_bytes()) if file else None
    if declared not in (None, *DTYPES):
        raise UsageError(f"{file}: STEP_DTYPE is '{declared}'. Give one of: {', '.join(DTYPES)}.")
    return declared


@functools.cache
def _declared_in(source: bytes) -> str | None:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        # It is for the framework's Python, which will say what is wrong if anything is.
        return None
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("STEP_DTYPE")], ast.Constant(str(dtype))):
                return dtype
    return None
