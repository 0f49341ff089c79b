"""What the fixers raise. Each message names the cause and what to do, and is fit to show to a user as it is."""


class FixersError(Exception):
    """The root of every error that this package raises on purpose."""


class InputError(FixersError):
    """The call can't be carried out as given: a path that isn't there, an unsafe wheel, an unknown option."""


class MissingToolError(FixersError):
    """A program or optional package that the job needs is not installed."""


class RepairError(FixersError):
    """A change could not be made. What the call had already changed is put back."""


class JournalError(FixersError):
    """The undo journal is damaged, or comes from a later release."""
