"""fairseq calls `eval` on settings that a checkpoint stores. Allow only literals, and arithmetic on lists of them."""

import ast
import operator
import sys
from collections.abc import Callable
from typing import Any

from .safe_loading import TRUST_ADVICE, CheckpointError, is_trusting

_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_MOST_ITEMS = 10_000


def evaluate_setting(expression: str) -> object:
    """Evaluate a setting safely, in place of `eval`. What the user typed as an argument, or trusts, runs in full."""
    if not isinstance(expression, str):
        raise TypeError(f"eval() takes a string, not {type(expression).__name__}")  # fairseq's `eval_bool` expects it
    if is_trusting() or any(expression in (word, word.partition("=")[2]) for word in sys.argv[1:]):
        caller = sys._getframe(1)
        return eval(expression, caller.f_globals, caller.f_locals)
    try:
        return _value_of(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        raise CheckpointError(
            f"The setting {expression[:200]!r} is more than literals and list arithmetic, so it could run anything on "
            f"this machine. {TRUST_ADVICE}"
        ) from None


def _value_of(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_value_of, node.elts))
    if not (isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS):
        return ast.literal_eval(node)
    left, right = _value_of(node.left), _value_of(node.right)
    for items, times in ((left, right), (right, left)):
        if isinstance(node.op, ast.Mult) and hasattr(items, "__len__") and len(items) * times > _MOST_ITEMS:
            raise ValueError("too long")
    return _OPERATORS[type(node.op)](left, right)
