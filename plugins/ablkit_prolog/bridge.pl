% The Prolog side of the backend: it runs one goal from Python at a time. It uses no lambdas
% and no library that expands goals, since loading those changes how later files compile.
:- module(ablkit_bridge, []).
:- set_module(base(system)).
:- use_module(library(apply), [exclude/3, foldl/4, foldl/5, maplist/2, maplist/3, maplist/4]).
:- use_module(library(lists), [member/2, nth0/3, reverse/2]).

:- dynamic channel/2, rules_module/1, untrusted/0, open_predicate/1, assumed/1.

:- include(wire).
:- include(loading).
:- include(completion).

serve :-
    stream_property(In, alias(user_input)),
    stream_property(Out, alias(user_output)),
    assertz(channel(In, Out)),
    prompt(_, ''),
    open_string("", Nothing), set_stream(Nothing, alias(user_input)), set_input(Nothing),
    at_halt(halted),
    nb_setval(ablkit_alive, 0),
    send([ready]),
    repeat,
    nb_setval(ablkit_row, none),
    receive(Request),
    (   Request = Result-Goal -> reply(Goal, Result), fail ; ! ).

reply(Goal, Result) :-
    catch(( Goal -> send([ok, Result]) ; stopped(error, 'SWI-Prolog failed') ),
          Ball,
          ( explain(Ball, Text), stopped(error, Text) )).

stopped(How, Text) :-
    nb_getval(ablkit_row, Row),
    (   Row == none -> send([How, Text]) ; send([How, Text, Row]) ).

% SWI-Prolog aborts, with status 134, when it cannot allocate memory.
halted :-
    (   current_prolog_flag(exit_status, 134)
    ->  explain(error(resource_error(memory), _), Text)
    ;   Text = 'the rules call halt' ),
    catch(stopped(halted, Text), _, true).

% Tells Python now and then that the work moves on. A long silence means endless rules.
alive :-
    get_time(Now), nb_getval(ablkit_alive, Last),
    (   Now - Last > 0.25 -> nb_setval(ablkit_alive, Now), send([alive]) ; true ).

% Errors

explain(ablkit(Text), Text) :- atom(Text), !.
explain(error(resource_error(_), _), 'stack overflow or no memory left, perhaps from endless recursion') :- !.
explain(Ball, Text) :-
    (   Ball = error(Formal, _) -> Message = error(Formal, _) ; Message = unhandled_exception(Ball) ),
    message_text(Message, Text).

% A message can hold a format that calls goals, so those of untrusted rules are only quoted.
message_text(Message, Text) :-
    untrusted, !,
    (   Message = error(Shown, _) -> true ; Shown = Message ),
    format(atom(Text), '~W', [Shown, [quoted(true), max_depth(12)]]).
message_text(Message, Text) :-
    '$messages':translate_message(Message, Lines, []),
    with_output_to(string(Raw), print_message_lines(current_output, '', Lines)),
    normalize_space(atom(Text), Raw).

% Rules that caught a stack overflow would go on to a made-up answer, so they cannot.
keep_overflows_uncaught(M) :-
    forall(( member(Name, [catch, catch_with_backtrace]),
             Head =.. [Name, Goal, Ball, Recovery], Modes =.. [Name, 0, ?, 0] ),
           ( M:redefine_system_predicate(Head),
             meta_predicate(M:Modes),
             assertz(M:(Head :- ablkit_bridge:catch_own(Goal, Ball, Recovery))) )).

catch_own(Goal, Ball, Recovery) :- catch(Goal, Thrown, recover(Thrown, Ball, Recovery)).

recover(Thrown, Ball, Recovery) :-
    (   \+ subsumes_term(error(resource_error(_), _), Thrown), Thrown = Ball
    ->  call(Recovery)
    ;   throw(Thrown) ).

% The rules may catch the limit's exception and go on, so the inferences are counted too.
bounded(Goal, Limit) :-
    statistics(inferences, Before),
    (   call_with_inference_limit(Goal, Limit, Result) -> true ; Result = failed ),
    statistics(inferences, After),
    (   ( Result == inference_limit_exceeded ; After - Before > Limit )
    ->  format(atom(Text), 'more than ~D inferences, perhaps from endless recursion', [Limit]),
        throw(ablkit(Text))
    ;   Result \== failed ).

% Solving

assume(Facts) :- assumed(Facts), !.
assume(Facts) :-
    rules_module(M),
    forall(open_predicate(Head), retractall(M:Head)),
    forall(member(Fact, Facts), assertz(M:Fact)),
    abolish_all_tables,
    retractall(assumed(_)), assertz(assumed(Facts)).

% Each row is a list of labels, or use(Name-Context) for the rows that follow.
solve(Limit, Rows, Results) :- rules_module(M), rows(Rows, 0, _, M, Limit, Results).

rows([], _, _, _, _, []).
rows([Row|Rows], Number, Query, M, Limit, Results) :-
    (   Row = use(Next)
    ->  rows(Rows, Number, Next, M, Limit, Results)
    ;   Query = Name-Context,
        nb_setval(ablkit_row, Number),
        bounded(findall(Target, ask(Context, M:Name, Row, Target), Targets), Limit),
        (   acyclic_term(Targets) -> true ; throw(ablkit('the target holds itself')) ),
        alive,
        Results = [Targets|More],
        Following is Number + 1,
        rows(Rows, Following, Query, M, Limit, More) ).

ask([], Name, Labels, Target) :- call(Name, Labels, Target).
ask([Context], Name, Labels, Target) :- call(Name, Labels, Context, Target).

% What the symbolic interpreter asks

solutions(Goal, Limit, All) :-
    rules_module(M), bounded(findall(Goal, M:Goal, All), Limit), acyclic_term(All).

exception(Goal, Limit, error(Formal, Context)) :-
    rules_module(M),
    bounded(catch(ignore(M:Goal), error(Formal, Context), true), Limit),
    nonvar(Formal),
    Formal \= resource_error(_).

undefined(Wanted, Missing) :- exclude(is_visible, Wanted, Missing).

is_visible([Name, Arity]) :-
    rules_module(M), functor(Head, Name, Arity), predicate_property(M:Head, visible).

file_clauses(Path, Clauses) :-
    setup_call_cleanup(open(Path, read, In), stream_clauses(In, Clauses), close(In)).

stream_clauses(In, Clauses) :-
    read_term(In, Term, [module(ablkit_bridge)]),
    (   Term == end_of_file
    ->  Clauses = []
    ;   ( Term = (Head :- Body) -> true ; Head = Term, Body = true ),
        Clauses = [[Head, Body]|Rest],
        stream_clauses(In, Rest) ).
