% The Prolog side of the backend. Python sends one goal at a time to reply/3 and gets its
% result as JSON, which loses nothing: see _wire.py for the other end.
:- module(ablkit_bridge, []).

:- dynamic loading/1, problem/1, copy_of/3.

reply(Goal, Result, Json) :-
    catch((Goal -> Reply = [ok, Result] ; Reply = [failed, []]), Ball,
          (explain(Ball, Text), Reply = [error, Text])),
    with_output_to(string(Json), \+ \+ (name_variables(Reply), json(Reply))).

name_variables(Term) :-
    term_attvars(Term, Constrained), maplist(del_attrs, Constrained),
    term_variables(Term, Variables),
    foldl([V, I, J]>>(V = '$ablkit_var'(I), J is I + 1), Variables, 0, _).

json(X) :- integer(X), !,
    (   abs(X) < 1 << 1000 -> write(X) ; format('{"hex":"~16r"}', [X]) ).
json(X) :- X == [], !, write('[]').
json(X) :- atom(X), !, quoted(X).
json(X) :- is_list(X), !, X = [H|T], put_char('['), json(H), json_rest(T).
json(X) :- string(X), !, write('{"text":'), quoted(X), put_char('}').
json(X) :- rational(X, N, D), !, write('{"ratio":'), json([N, D]), put_char('}').
json(X) :- float(X), !,
    (   X =:= inf -> write('Infinity') ; X =:= -inf -> write('-Infinity')
    ;   X =\= X -> write('NaN') ; write(X) ).
json('$ablkit_var'(I)) :- !, format('{"var":~d}', [I]).
json(X) :- compound(X), !, compound_name_arguments(X, Name, Args),
    write('{"struct":'), json([Name|Args]), put_char('}').
json(X) :- format(atom(A), '~w', [X]), quoted(A).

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

explain(ablkit(Text), Text) :- !.
explain(error(resource_error(_), _), 'stack overflow, perhaps from endless recursion') :- !.
explain(Ball, Text) :-
    (   Ball = error(Formal, _) -> Message = error(Formal, _) ; Message = unhandled_exception(Ball) ),
    '$messages':translate_message(Message, Lines, []),
    lines_text(Lines, Text).

lines_text(Lines, Text) :-
    with_output_to(string(Raw), print_message_lines(current_output, '', Lines)),
    normalize_space(atom(Text), Raw).

% Loading. Each file is a private copy, so that knowledge bases never share a source.

load(M, Main, Copies, Limit, Problems) :-
    set_module(M:base(system)),
    guard(M),
    forall(member([Name, Path], Copies), assertz(copy_of(M, Name, Path))),
    copy_of(M, Main, File),
    current_prolog_flag(encoding, Encoding),
    setup_call_cleanup(
        ( asserta(loading(M)), set_prolog_flag(encoding, utf8) ),
        bounded(load_files(M:File, [silent(true)]), Limit),
        ( retractall(loading(M)), set_prolog_flag(encoding, Encoding) )),
    findall(P, retract(problem(P)), Problems).

% Rules must not end the process, nor hide from the inference limit.
guard(M) :-
    forall(member(Head, [halt, halt(_)]),
           ( M:redefine_system_predicate(Head),
             assertz(M:(Head :- ablkit_bridge:halted)) )),
    M:redefine_system_predicate(catch(_, _, _)),
    assertz(M:(catch(G, Ball, Recovery) :- ablkit_bridge:catch_own(M:G, Ball, M:Recovery))).

halted :-
    Text = 'the rules call halt',
    (   loading(M), here(M, Place) -> assertz(problem([error, Place, Text])) ; throw(ablkit(Text)) ).

catch_own(Goal, Ball, Recovery) :-
    catch(Goal, Thrown,
          (   Thrown \= inference_limit_exceeded, Thrown \= ablkit(_), Thrown = Ball
          ->  Recovery
          ;   throw(Thrown) )).

bounded(Goal, Limit) :-
    call_with_inference_limit(Goal, Limit, Result),
    !,
    (   Result == inference_limit_exceeded
    ->  format(atom(Text), 'more than ~D inferences, perhaps from endless recursion', [Limit]),
        throw(ablkit(Text))
    ;   true ).

place(M, File, Line, Place) :-
    (   copy_of(M, Name, File) -> true ; Name = File ),
    format(atom(Place), '~w:~w', [Name, Line]).

here(M, Place) :- ( source_location(File, Line) -> place(M, File, Line, Place) ; copy_of(M, Place, _) -> true ).

:- multifile user:message_hook/3.
user:message_hook(Message, Kind, Lines) :-
    loading(M),
    memberchk(Kind, [error, warning]),
    (   harmful(Message, Kind, Lines, M, Place, Text) -> assertz(problem([error, Place, Text])) ; true ).

harmful(error(syntax_error(What), file(File, Line, Column, _)), _, _, M, Place, Text) :- !,
    place(M, File, Line, Start), format(atom(Place), '~w:~w', [Start, Column]),
    explain(error(syntax_error(What), _), Text).
harmful(Message, Kind, Lines, M, Place, Text) :-
    (   Kind == error
    ;   Message = goal_failed(_, _) ; Message = init_goal(_, _, _) ; Message = redefine_procedure(_, _)
    ;   Message = unhandled_exception(_) ; Message = initialization_error(_, _, _)
    ), !,
    here(M, Place),
    lines_text(Lines, Text).

directive(M, Goal, Expanded) :-
    (   Goal = module(_, Exports)
    ->  findall((:- op(P, T, N)), member(op(P, T, N), Exports), Expanded)
    ;   Goal = encoding(_) -> Expanded = []
    ;   loads(Goal, How, Specs), is_list(Specs)
    ->  findall((:- One), (member(Spec, Specs), load_one(M, How, Spec, One)), Expanded)
    ).

loads(include(Spec), include, [Spec]).
loads([H|T], ensure_loaded, [H|T]).
loads(use_module(Spec, _), ensure_loaded, [Spec]) :- local(Spec).
loads(Goal, ensure_loaded, Specs) :-
    Goal =.. [Name, Arg], memberchk(Name, [consult, ensure_loaded, use_module, reexport]),
    (   is_list(Arg) -> Specs = Arg ; Specs = [Arg] ).

local(Spec) :- ( atomic(Spec) ; Spec = _/_ ), !.

load_one(M, How, Spec, Goal) :-
    (   local(Spec)
    ->  format(atom(Wanted), '~w', [Spec]),
        source_location(File, _), once(copy_of(M, From, File)),
        (   copy_of(M, [From, Wanted], Path) -> Goal =.. [How, Path]
        ;   here(M, Place), assertz(problem([missing, Place, [From, Wanted]])), Goal = true )
    ;   Goal =.. [How, Spec] ).

% Defines each label as a predicate of itself, and the predicates of the unknown facts.
complete(M, Labels, Open) :-
    forall(( member(Label, Labels), Head =.. [Label, _],
             \+ '$c_current_predicate'(_, system:Head), \+ current_predicate(M:Label/1) ),
           ( arg(1, Head, Label), assertz(M:Head) )),
    forall(( member([Name, Arity], Open), functor(Head, Name, Arity) ),
           (   current_predicate(M:Name/Arity)
           ->  format(atom(Text), '~w/~w is an unknown fact, so the file must not define it', [Name, Arity]),
               throw(ablkit(Text))
           ;   assertz(M:(Head :- ablkit_bridge:assumed(Head))) )).

assumed(Fact) :- b_getval(ablkit_facts, Facts), member(Fact, Facts).

% Lists each predicate as [Name, Arity, Kind, Clauses].
predicates(M, All) :-
    findall([Name, Arity, Kind, Clauses],
            ( current_predicate(M:Name/Arity), functor(Head, Name, Arity),
              \+ predicate_property(M:Head, imported_from(_)),
              \+ memberchk(Name/Arity, [halt/0, halt/1, catch/3]), \+ sub_atom(Name, 0, _, _, '$'),
              (   predicate_property(M:Head, ssu) -> Kind = opaque
              ;   predicate_property(M:Head, tabled) -> Kind = opaque ; Kind = plain ),
              findall(Clause, own_clause(M, Head, Clause), Clauses) ),
            All).

own_clause(M, Head, [Head, Body, Place, Line, Text]) :-
    nth_clause(M:Head, _, Ref), catch(clause(M:Head, Body, Ref), _, Body = true),
    (   clause_property(Ref, file(File)), once(copy_of(M, _, File)), clause_property(Ref, line_count(Line))
    ->  place(M, File, Line, Place),
        copy_term((Head :- Body), Copy), numbervars(Copy, 0, _, [singletons(true)]),
        (   Copy = (Shown :- true) -> true ; Shown = Copy ),
        format(atom(Text), '~W.', [Shown, [quoted(true), numbervars(true), spacing(next_argument), module(M)]])
    ;   Place = '', Line = 0, Text = '' ).

undefined(M, Wanted, Missing) :-
    exclude([[Name, Arity]]>>(functor(Head, Name, Arity), predicate_property(M:Head, defined)), Wanted, Missing).

% Solving. It returns early, with the rows done so far, so that Python can see Ctrl-C.

solve(M, Facts, Limit, Rows, Results) :-
    b_setval(ablkit_facts, Facts),
    get_time(Now), Deadline is Now + 0.25,
    rows(Rows, _, M, Limit, Deadline, Results).

rows([], _, _, _, _, []).
rows([Row|Rows], Query, M, Limit, Deadline, Results) :-
    (   Row = use(Next) -> rows(Rows, Next, M, Limit, Deadline, Results)
    ;   Query = Name-Context,
        catch(bounded(findall(Y, ask(Context, M:Name, Row, Y), Result), Limit), Ball,
              ( explain(Ball, Result) )),
        Results = [Result|More],
        get_time(Now),
        (   ( atom(Result), Result \== [] ; Now > Deadline ) -> More = [] ; rows(Rows, Query, M, Limit, Deadline, More) )
    ).

ask([], Name, Labels, Target) :- call(Name, Labels, Target).
ask([Context], Name, Labels, Target) :- call(Name, Labels, Context, Target).

% Calls the rules with a variable wherever a position has several options, and then gives any
% that is still open each of its options. Rules need not work backwards, so an error or the end
% of the allowance only ends the list.
completions(M, Facts, Limit, Most, [Name, Context, Options, Wanted], Found) :-
    b_setval(ablkit_facts, Facts),
    maplist([Labels, Label]>>ignore(Labels = [Label]), Options, Row),
    ignore(Wanted = [Target]),
    State = found([]),
    catch(bounded(forall(limit(Most, ( ask(Context, M:Name, Row, Target), maplist(member, Row, Options) )),
                         ( arg(1, State, Earlier), nb_setarg(1, State, [Row|Earlier]) )),
                  Limit),
          _, true),
    State = found(Found).

solutions(M, Goal, Limit, All) :- bounded(findall(Goal, M:Goal, All), Limit).

% Module headers and neighbouring files are rewritten as a file loads.
:- multifile system:term_expansion/2.
:- dynamic system:term_expansion/2.
system:term_expansion((:- Goal), Expanded) :-
    nonvar(Goal), loading(M), source_location(File, _), copy_of(M, _, File), !,
    directive(M, Goal, Expanded).
