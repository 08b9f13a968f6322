% Messages to Python, as JSON that loses nothing. See _wire.py for the other end.

send(Message) :-
    with_output_to(string(Json), \+ \+ (name_variables(Message), json(Message))),
    channel(_, Out),
    format(Out, '\x1e\ablkit ~s~n', [Json]),
    flush_output(Out).

receive(Term) :- channel(In, _), read_term(In, Term, [module(ablkit_bridge)]).

name_variables(Term) :-
    term_attvars(Term, Constrained), maplist(del_attrs, Constrained),
    term_variables(Term, Variables),
    foldl(name_variable, Variables, 0, _).

name_variable('$ablkit_var'(I), I, Next) :- Next is I + 1.

json(X) :- integer(X), !,
    (   abs(X) < 1 << 1000 -> write(X) ; format('{"hex":"~16r"}', [X]) ).
json(X) :- X == [], !, write('[]').
json(X) :- atom(X), !, quoted(X).
json(X) :- is_list(X), !, X = [H|T], put_char('['), json(H), json_rest(T).
json(X) :- string(X), !, write('{"text":'), quoted(X), put_char('}').
json(X) :- rational(X, N, D), !, write('{"ratio":'), json([N, D]), put_char('}').
json(X) :- float(X), !,
    float_class(X, Class),
    (   Class == nan -> write('NaN')
    ;   Class \== infinite -> format('~17e', [X])
    ;   X > 0 -> write('Infinity')
    ;   write('-Infinity') ).
json('$ablkit_var'(I)) :- !, format('{"var":~d}', [I]).
json(X) :- compound(X), \+ is_dict(X), !, compound_name_arguments(X, Name, Args),
    write('{"struct":'), json([Name|Args]), put_char('}').
json(X) :- format(atom(A), '~q', [X]), quoted(A).

json_rest([]) :- put_char(']').
json_rest([H|T]) :- put_char(','), json(H), json_rest(T).

quoted(Text) :- atom_codes(Text, Codes), put_char('"'), escape(Codes), put_char('"').

escape([]).
escape([C|Cs]) :-
    (   C >= 32, C < 127, C =\= 0'", C =\= 0'\\ -> put_code(C)
    ;   C < 0x10000 -> unit(C)
    ;   High is 0xD7C0 + (C >> 10), Low is 0xDC00 + (C /\ 0x3FF), unit(High), unit(Low)
    ),
    escape(Cs).

unit(C) :- format(atom(Hex), '~`0t~16r~4|', [C]), format('\\u~w', [Hex]).
