"""The errors for a file that is damaged or contradicts itself, with what to do about it."""

from graphferry.errors import InvalidModelError


def corrupt(detail: str) -> InvalidModelError:
    return InvalidModelError(f"the file is corrupt, or is not an ONNX model ({detail}); download it again")


def malformed(problem: str) -> InvalidModelError:
    return InvalidModelError(f"{problem}; export the model again, or mend the tool that edited it")
