% The labels are the hexadecimal digits of two numbers of equal length; the target is their sum.
addition(Labels, Sum) :-
    length(Labels, Length),
    Half is Length // 2,
    length(First, Half),
    append(First, Second, Labels),
    number(First, 0, A),
    number(Second, 0, B),
    Sum is A + B.

number([], Value, Value).
number([X|Rest], Sofar, Value) :-
    digit(X, Digit),
    Next is 16 * Sofar + Digit,
    number(Rest, Next, Value).

digit(X, 0) :- zero(X).
digit(X, 1) :- one(X).
digit(X, 2) :- two(X).
digit(X, 3) :- three(X).
digit(X, 4) :- four(X).
digit(X, 5) :- five(X).
digit(X, 6) :- six(X).
digit(X, 7) :- seven(X).
digit(X, 8) :- eight(X).
digit(X, 9) :- nine(X).
digit(X, 10) :- ten(X).
digit(X, 11) :- eleven(X).
digit(X, 12) :- twelve(X).
digit(X, 13) :- thirteen(X).
digit(X, 14) :- fourteen(X).
digit(X, 15) :- fifteen(X).
