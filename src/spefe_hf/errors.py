"""The errors that are no fault of the file at hand."""


class ModelUnavailableError(OSError):
    """A model cannot be loaded. Every other file would fail in the same way, so a run over many stops."""


class ReaderError(OSError):
    """This package or one of its libraries failed on a file that may well be sound."""

    @classmethod
    def on(cls, path: object, error: Exception) -> "ReaderError":
        return cls(
            f"spefe-hf or one of its libraries failed while reading {path}, through no known fault of the "
            f"file ({type(error).__name__}: {error}). Upgrade spefe-hf and av, or report it."
        )
