"""An answer-set backend for ablkit.

A program sees `label(Position, Label)` for each position, and `context(Term)` if there is a
context. It entails every `Y` for which `target(Y)` is in some answer set, or in some optimal one
if the program optimises. `#show` and `#project` change nothing. Where clingo's 32-bit integers
would wrap around, this raises.
"""

import functools
import hashlib
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import clingo
from clingo import ast

import ablkit
from ablkit.exceptions import KnowledgeError

_ABOUT_OUTPUT = {
    ast.ASTType.ShowSignature,
    ast.ASTType.ShowTerm,
    ast.ASTType.ProjectAtom,
    ast.ASTType.ProjectSignature,
}
_INTEGERS = range(-(2**31), 2**31)
_GROWING = {
    ast.BinaryOperator.Plus: operator.add,
    ast.BinaryOperator.Minus: operator.sub,
    ast.BinaryOperator.Multiplication: operator.mul,
    ast.BinaryOperator.Power: lambda a, b: a ** min(b, 32 + b % 2) if b >= 0 else 0,
}
_SUMS = (ast.AggregateFunction.Sum, ast.AggregateFunction.SumPlus)
_WRAPS = "{} computes a number past clingo's 32-bit integers."


class ClingoKB(ablkit.KnowledgeBase):
    """A `.lp` file, or a dict from one file name to its text."""

    suffixes = (".lp",)
    query_cost = 50

    def __init__(
        self, source: str | Path | Mapping[str, str], labels: Iterable[Any], **options: Any
    ) -> None:
        super().__init__(labels, **options)
        if not isinstance(source, Mapping):
            source = {Path(source).name: Path(source).read_text(encoding="utf-8-sig")}
        ((self.name, self.text),) = source.items()
        self._ground([], None)

    def solve(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any]
    ) -> list[ablkit.Answers]:
        """Ground each sequence as facts, and collect the targets of its answer sets."""
        return [self._targets(z, context) for z, context in zip(sequences, contexts, strict=True)]

    def _targets(self, z: list[Any], context: Any) -> tuple[Any, ...]:
        # A solver is never used twice, since the bounds of #minimize would carry over.
        control = self._ground(z, context)
        found: Sequence[clingo.Symbol] = ()
        with control.solve(yield_=True) as models:
            for model in models:
                # Each model holds more of the brave consequences, and the last holds all.
                found = model.symbols(shown=True)
        return tuple(_from_symbol(atom.arguments[0]) for atom in sorted(found))

    def _ground(self, z: list[Any], context: Any) -> clingo.Control:
        messages: list[str] = []

        def log(_: clingo.MessageCode, text: str) -> None:
            messages.append(text.replace("<string>", self.name))

        control = clingo.Control(["0", "--enum-mode=brave", "--opt-mode=optN"], logger=log)
        facts = [f"label({i}, {_to_symbol(label)})." for i, label in enumerate(z)]
        if context is not None:
            facts.append(f"context({_to_symbol(context)}).")
        try:
            with ast.ProgramBuilder(control) as builder:
                for statement in _statements(self.name, self.text):
                    builder.add(statement)
            # Brave consequences cover only what is shown.
            control.add("base", [], "\n".join([*facts, "#show target/1."]))
            control.ground([("base", [])], _Arithmetic(self.name))
        except RuntimeError as error:
            raise KnowledgeError("".join(messages).strip() or f"{self.name}: {error}") from None
        if any(control.symbolic_atoms.by_signature("_wraps", 0)):
            raise KnowledgeError(_WRAPS.format(self.name))
        return control

    def digest(self) -> str:
        """Return a hash of the program."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def dump(self) -> dict[str, Any]:
        """Return the program, so that a saved model needs no file."""
        return {"source": {self.name: self.text}}


@functools.lru_cache(maxsize=16)
def _statements(name: str, text: str) -> list[ast.AST]:
    """Parse a program, leave out what it says about output, and check its arithmetic."""
    parsed: list[ast.AST] = []
    messages: list[str] = []
    try:
        ast.parse_string(text, parsed.append, logger=lambda _, message: messages.append(message))
    except RuntimeError:
        raise KnowledgeError("".join(messages).replace("<string>", name).strip()) from None
    for statement in parsed:
        is_included = statement.location.begin.filename != "<string>"
        if is_included or statement.ast_type == ast.ASTType.Script:
            raise KnowledgeError(f"{name} must hold all its rules, with no #include or #script.")
    kept = [statement for statement in parsed if statement.ast_type not in _ABOUT_OUTPUT]
    return [checked for statement in kept for checked in _with_checks(statement)]


def _with_checks(statement: ast.AST) -> list[ast.AST]:
    """Return a statement with checked operations, and a rule that flags each sum that may wrap."""
    statements = [statement]
    for literal in statement.body if statement.ast_type == ast.ASTType.Rule else ():
        atom = getattr(literal, "atom", literal)
        if atom.ast_type == ast.ASTType.BodyAggregate and atom.function in _SUMS:
            # Counted in units of 256, the sum itself does not wrap.
            parts = "; ".join(
                f"|{part.terms[0]}|/256+1,{part}" for part in atom.elements if part.terms
            )
            body = "; ".join(map(str, statement.body))
            parsed: list[ast.AST] = []
            ast.parse_string(f"_wraps :- {body}; #sum {{ {parts} }} >= {2**23}.", parsed.append)
            statements.append(parsed[-1])
    return list(map(_CheckOperations(), statements))


class _CheckOperations(ast.Transformer):
    """Hands the operations that can wrap to `_Arithmetic`."""

    def visit_Rule(self, rule: ast.AST) -> ast.AST:
        return rule.update(head=self(rule.head, in_head=True), body=self.visit_sequence(rule.body))

    def visit_ConditionalLiteral(self, node: ast.AST, in_head: bool = False) -> ast.AST:
        condition = self.visit_sequence(node.condition)
        return node.update(literal=self(node.literal, in_head=in_head), condition=condition)

    def visit_SymbolicAtom(self, atom: ast.AST, in_head: bool = False) -> ast.AST:
        # In a body, clingo may solve p(X + 1) for X.
        return atom.update(**self.visit_children(atom)) if in_head else atom

    def visit_Definition(self, constant: ast.AST) -> ast.AST:
        return constant

    def visit_BinaryOperation(self, node: ast.AST, in_head: bool = False) -> ast.AST:
        node = node.update(**self.visit_children(node))
        if node.operator_type not in _GROWING:
            return node
        kind = ast.SymbolicTerm(node.location, clingo.Number(node.operator_type))
        return ast.Function(node.location, "exact", [kind, node.left, node.right], external=True)


class _Arithmetic:
    """The function that a program calls as `@exact`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def exact(self, kind: clingo.Symbol, a: clingo.Symbol, b: clingo.Symbol) -> list[clingo.Symbol]:
        if a.type != clingo.SymbolType.Number or b.type != clingo.SymbolType.Number:
            return []
        result = _GROWING[kind.number](a.number, b.number)
        if result not in _INTEGERS:
            raise KnowledgeError(_WRAPS.format(self._name))
        return [clingo.Number(result)]


def _to_symbol(value: Any) -> clingo.Symbol:
    """Turn data into a term. Text that is no plain name becomes a string, never syntax."""
    value = ablkit.plain(value)
    if isinstance(value, tuple):
        return clingo.Tuple_([_to_symbol(part) for part in value])
    if isinstance(value, bool):
        return clingo.Function(str(value).lower())
    if isinstance(value, int) and value in _INTEGERS:
        return clingo.Number(value)
    if not isinstance(value, str):
        raise KnowledgeError(f"clingo has no term for {value!r}: its numbers are 32-bit integers.")
    is_name = re.fullmatch(r"(?!not$)[a-z]\w*", value, re.ASCII)
    return clingo.Function(value) if is_name else clingo.String(value)


def _from_symbol(symbol: clingo.Symbol) -> Any:
    if symbol.type == clingo.SymbolType.Number:
        return symbol.number
    if symbol.type == clingo.SymbolType.String:
        return symbol.string
    if symbol.type != clingo.SymbolType.Function:
        return math.inf if symbol.type == clingo.SymbolType.Supremum else -math.inf
    name = f"-{symbol.name}" if symbol.negative else symbol.name
    arguments = tuple(map(_from_symbol, symbol.arguments))
    if name and not arguments:
        return {"true": True, "false": False}.get(name, name)
    return (name, *arguments) if name else arguments


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "clingo"."""
    register("clingo", ClingoKB)
