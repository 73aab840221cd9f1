"""The ops that mean the same in GE as in the standard op set, with only a name between them."""

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Log Log1p Mish Neg
    Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
    Add BitwiseAnd BitwiseOr BitwiseXor Equal Greater Less Mul Sub
    Tile
"""
TWINS = {op: op for op in _SAME_NAME.split()} | {
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Where": "SelectV2",
}
"""From the standard name to GE's."""
