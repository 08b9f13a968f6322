% Library predicates as plain clauses, for the symbolic interpreter to read. Each has the
% solutions of SWI-Prolog's own, in the same order, on proper lists. Rules that are run by
% the real engine never use them.

maplist(_, []).
maplist(G, [A|As]) :- call(G, A), maplist(G, As).
maplist(_, [], []).
maplist(G, [A|As], [B|Bs]) :- call(G, A, B), maplist(G, As, Bs).
maplist(_, [], [], []).
maplist(G, [A|As], [B|Bs], [C|Cs]) :- call(G, A, B, C), maplist(G, As, Bs, Cs).
maplist(_, [], [], [], []).
maplist(G, [A|As], [B|Bs], [C|Cs], [D|Ds]) :- call(G, A, B, C, D), maplist(G, As, Bs, Cs, Ds).

foldl(_, [], V, V).
foldl(G, [A|As], V0, V) :- call(G, A, V0, V1), foldl(G, As, V1, V).
foldl(_, [], [], V, V).
foldl(G, [A|As], [B|Bs], V0, V) :- call(G, A, B, V0, V1), foldl(G, As, Bs, V1, V).

include(G, Xs, Kept) :- '$closed'(G, Xs), '$filter'(X, Xs, \+ \+ call(G, X), Kept).
exclude(G, Xs, Kept) :- '$closed'(G, Xs), '$filter'(X, Xs, \+ call(G, X), Kept).
partition(G, Xs, In, Out) :- include(G, Xs, In0), exclude(G, Xs, Out0), In-Out = In0-Out0.
delete(Xs, Y, Kept) :- '$closed'([], Xs), '$filter'(X, Xs, X \= Y, Kept).
subtract(Xs, Ys, Kept) :- '$closed'([], Xs-Ys), '$filter'(X, Xs, \+ member(X, Ys), Kept).
intersection(Xs, Ys, Kept) :- '$closed'([], Xs-Ys), '$filter'(X, Xs, \+ \+ member(X, Ys), Kept).

'$filter'(X, Xs, Test, Kept) :- '$without_catching'(findall(X, (member(X, Xs), Test), Kept)).

% A filter must bind nothing. A lambda that shares no variables is renamed on every call.
'$closed'(G, Xs) :-
    (   ground(Xs), ( ground(G) ; nonvar(G), G = (Parameters>>_), is_list(Parameters) )
    ->  true
    ;   '$opaque'('a filter on unbound variables') ).

% What a meta-predicate gets for a goal argument.
'$qualified'(Module, Goal, Qualified) :-
    (   nonvar(Goal), Goal = _:_ -> Qualified = Goal ; Qualified = Module:Goal ).

memberchk(X, Xs) :- member(X, Xs), !.
selectchk(X, Xs, Rest) :- select(X, Xs, Rest0), !, Rest = Rest0.

subset(Xs, Ys) :- '$list'(Xs), '$subset'(Xs, Ys).
'$subset'([], _).
'$subset'([X|Xs], Ys) :- memberchk(X, Ys), '$subset'(Xs, Ys).

'$list'(Xs) :- ( is_list(Xs) -> true ; '$opaque'('a list whose length is open') ).

last(Xs, X) :- reverse(Xs, [X|_]).
nextto(X, Y, Xs) :- append(_, [X, Y|_], Xs).
prefix(Front, Xs) :- append(Front, _, Xs).
max_member(Max, Xs) :- msort(Xs, Sorted), last(Sorted, Max).
min_member(Min, Xs) :- msort(Xs, [Min|_]).

same_length([], []).
same_length([_|Xs], [_|Ys]) :- same_length(Xs, Ys).

append(Lists, All) :- '$list'(Lists), '$append'(Lists, All).
'$append'([], []).
'$append'([Xs|Rest], All) :- append(Xs, Tail, All), '$append'(Rest, Tail).

pairs_keys_values([], [], []).
pairs_keys_values([K-V|Ps], [K|Ks], [V|Vs]) :- pairs_keys_values(Ps, Ks, Vs).
pairs_keys(Ps, Ks) :- pairs_keys_values(Ps, Ks, _).
pairs_values(Ps, Vs) :- pairs_keys_values(Ps, _, Vs).

flatten(Nested, Flat) :- '$flatten'(Nested, [], Flat0), Flat = Flat0.

'$flatten'(X, Tail, Flat) :-
    (   var(X) -> Flat = [X|Tail]
    ;   X == [] -> Flat = Tail
    ;   X = [H|T] -> '$flatten'(T, Tail, Rest), '$flatten'(H, Rest, Flat)
    ;   Flat = [X|Tail] ).
