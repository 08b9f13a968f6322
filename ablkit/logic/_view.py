"""What each clause calls and which labels it depends on: the view that curricula use."""

from collections.abc import Iterator, Mapping

from ablkit.knowledge import Rule

from ._database import Clause, Database, Functor, cuts
from ._terms import Struct, Term, Var, arguments, functor, names_in, struct, subterms, variables

_TRANSPARENT = {
    (",", 2),
    (";", 2),
    ("->", 2),
    ("*->", 2),
    ("\\+", 1),
    ("not", 1),
    ("once", 1),
    ("ignore", 1),
    ("forall", 2),
}
_GOAL_AT = {("findall", 3): 1, ("findall", 4): 1, ("aggregate_all", 3): 1, ("catch", 3): 0}
_HIGHER_ORDER = {"maplist", "call", "foldl", "include", "exclude", "phrase"}
# Lambdas and grammar bodies, which take further arguments in their own ways.
_NOT_CLOSURES = {">>", "/", ",", ";", "->", "\\+", "!", ":", "[|]", "\\", "^", "{}", "|"}
_TESTS = {("==", 2), ("\\==", 2), ("\\=", 2), ("dif", 2)}


def called(body: Term) -> Iterator[Term]:
    """Yield the goals that a body certainly calls, looking inside control constructs."""
    if type(body) not in (Struct, str):
        return
    key, args = functor(body), arguments(body)
    if key in _TRANSPARENT:
        for arg in args:
            yield from called(arg)
        return
    yield body
    if key in _GOAL_AT:
        yield from called(args[_GOAL_AT[key]])
    elif key[0] in _HIGHER_ORDER and args and type(args[0]) in (Struct, str):
        closure, extra = args[0], args[1:]
        if key[0] in ("include", "exclude"):
            extra = extra[:1]
        elif key[0] == "phrase":
            extra = (*extra, "[]")[:2]
        if functor(closure)[0] not in _NOT_CLOSURES:
            yield from called(struct(functor(closure)[0], *arguments(closure), *extra))


def indicator(key: Functor) -> str:
    """Spell a predicate as "name/arity"."""
    return f"{key[0]}/{key[1]}"


def view(database: Database, query: list[Functor], labels: frozenset[str]) -> dict[Clause, Rule]:
    """Describe the user's clauses. `labels` are those that are atoms."""
    clauses = [clause for clause in database.clauses if clause.place]
    by_name: dict[str, set[Functor]] = {}
    for clause in clauses:
        by_name.setdefault(functor(clause.head)[0], set()).add(functor(clause.head))
    implicit = {(name, 1) for name in labels} - set().union(*by_name.values())
    goals = {clause: list(called(clause.body)) for clause in clauses}
    unbound = _unbound_arguments(database, goals, query)
    rules = {}
    for clause in clauses:
        body, mentioned, made = set(), set(), set()
        for goal in (clause.head, *goals[clause]):
            key = functor(goal)
            names = {name for arg in arguments(goal) for name in names_in(arg)}
            mentioned |= (names | ({key[0]} if key[1] == 1 else set())) & labels
            if goal is not clause.head:
                # A name among the arguments may be called by a higher-order predicate.
                body |= {key, *(k for name in names - labels for k in by_name.get(name, ()))}
                made |= set() if key in _TESTS else names & labels
        needs = _needs(clause, unbound.get(functor(clause.head), set()), implicit, labels)
        made |= {
            t
            for t in subterms(clause.head)
            if type(t) is str and t in labels and t is not clause.head
        }
        rules[clause] = Rule(
            indicator(functor(clause.head)),
            frozenset(map(indicator, body)),
            frozenset(mentioned),
            frozenset(needs),
            frozenset(made - needs),
            clause.text,
            clause.place,
        )
    return rules


def _bound_by_head(clause: Clause, free: set[int]) -> list[Term]:
    return [arg for i, arg in enumerate(arguments(clause.head)) if i not in free]


def _needs(
    clause: Clause, free: set[int], implicit: set[Functor], labels: frozenset[str]
) -> set[str]:
    """Find the labels that a clause requires of its inputs before it can cut or succeed."""
    inputs = list(subterms(Struct("", tuple(_bound_by_head(clause, free)))))
    needs = {term for term in inputs if type(term) is str and term in labels}
    bound = {term for term in inputs if type(term) is Var}
    for goal in clause.goals:
        if cuts(goal):
            break
        args = arguments(goal)
        if type(goal) is Struct and any(type(arg) is Var and arg in bound for arg in args):
            if functor(goal) in implicit:
                needs.add(goal.name)
            elif functor(goal) in (("==", 2), ("=", 2)):
                needs |= {arg for arg in args if type(arg) is str and arg in labels}
        if type(goal) is Struct and functor(goal) not in _TRANSPARENT:
            bound.update(variables(goal))
    return needs


def _unbound_arguments(
    database: Database, goals: Mapping[Clause, list[Term]], query: list[Functor]
) -> dict[Functor, set[int]]:
    """Find the arguments that may be unbound in a call, as the target is in the query."""
    free = {key: {key[1] - 1} for key in query}
    pending = dict.fromkeys(goals)
    while pending:
        clause, _ = pending.popitem()
        bound = set(
            variables(
                Struct("", tuple(_bound_by_head(clause, free.get(functor(clause.head), set()))))
            )
        )
        for goal in goals[clause]:
            key = functor(goal)
            if key not in database.predicates and any(g is not goal for g in called(goal)):
                continue
            new = {
                i for i, arg in enumerate(arguments(goal)) if not bound.issuperset(variables(arg))
            }
            if not new <= free.setdefault(key, set()):
                free[key] |= new
                pending.update(
                    dict.fromkeys(c for c in database.predicates.get(key, ()) if c in goals)
                )
            bound.update(variables(goal))
    return free
