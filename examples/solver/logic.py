"""Grades a formula by its meaning. The reply is parsed and never run."""

import ast

from sympy import And, Equivalent, Not, Or, Symbol, satisfiable


def equivalent(response, target, tags):
    """Also reports each direction: a `safe` answer allows nothing that the rule forbids."""
    names = tags["variables"].split()
    rule = formula(ast.parse(target, mode="eval").body, names)  # a bad target is the scorer's error, not a wrong answer
    try:
        answer = formula(ast.parse(response.rpartition("Answer:")[2].strip(" .`*\n"), mode="eval").body, names)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return {"score": False, "safe": False, "complete": False}
    safe, complete = not satisfiable(answer & ~rule), not satisfiable(rule & ~answer)
    return {"score": safe and complete, "safe": safe, "complete": complete}


def formula(node, names):
    match node:
        case ast.Name(name) if name in names:
            return Symbol(name)
        case ast.UnaryOp(ast.Not(), operand):
            return Not(formula(operand, names))
        case ast.BoolOp(operator, operands):
            return (And if isinstance(operator, ast.And) else Or)(*(formula(each, names) for each in operands))
        case ast.Compare(left, [ast.Eq()], [right]):
            return Equivalent(formula(left, names), formula(right, names))
    raise ValueError("not a formula over the rule's variables")
