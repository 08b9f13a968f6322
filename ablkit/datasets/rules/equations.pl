% The labels spell a binary equation X+Y=Z, and the target says whether it holds. The
% grammar is known, and so is digit-wise calculation with a carry. What the operator does
% to two bits is not: operator(A, B, Bits), with A =< B, is left to be abduced.
equation(Symbols, Holds) :-
    phrase(sides(X, Y, Z), Symbols),
    (   calculate(X, Y, Z) -> Holds = true ; Holds = false ).

sides(X, Y, Z) --> numeral(X), [+], numeral(Y), [=], numeral(Z).

numeral([0]) --> [0].
numeral([1|Bits]) --> [1], bits(Bits).

bits([]) --> [].
bits([B|Bits]) --> [B], { integer(B) }, bits(Bits).

calculate(X, Y, Z) :-
    reverse(X, Xs), reverse(Y, Ys),
    columns(Xs, Ys, none, Zs),
    reverse(Zs, Raw),
    trimmed(Raw, Z).

columns([], [], none, []) :- !.
columns([], [], Carry, [Carry]) :- !.
columns(Xs, Ys, Carry, [Z|Zs]) :-
    lowest(Xs, X, Xs1), lowest(Ys, Y, Ys1),
    combine(X, Y, Carry1, Bit),
    combine(Bit, Carry, Carry2, Z),
    combine(Carry1, Carry2, _, Next),
    columns(Xs1, Ys1, Next, Zs).

lowest([], none, []).
lowest([B|Bits], B, Bits).

% combine(A, B, Carry, Bit): a bit that is missing leaves the other as it is.
combine(none, B, none, B) :- !.
combine(A, none, none, A) :- !.
combine(A, B, Carry, Bit) :-
    Low is min(A, B), High is max(A, B),
    operator(Low, High, Bits),
    (   Bits = [Carry, Bit] -> true ; Bits = [Bit], Carry = none ).

trimmed([0, B|Bits], Z) :- !, trimmed([B|Bits], Z).
trimmed(Z, Z).
