"""A pytest kit that checks a backend, a frontend or an op against the contracts of the hooks."""

from graphferry.testing._backends import BackendContract
from graphferry.testing._frontends import FrontendContract
from graphferry.testing._ops import check_op

__all__ = ["BackendContract", "FrontendContract", "check_op"]
