% Calls the rules with a variable wherever a position has several options.
%
% Rules need not work backwards, so an error or the end of the allowance only ends the list.
% Those that use clpfd do work backwards. They get the large allowance for their first
% completion, and their variables are labelled with the likeliest options first.

completions([Most, Small, Large], [Name, Context, Options, Wanted], Found) :-
    rules_module(M),
    maplist(only_option, Options, Row),
    ignore(Wanted = [Target]),
    Query = ask(Context, M:Name, Row, Target),
    (   current_predicate(clpfd:labeling/2)
    ->  guide_labeling,
        collect(( maplist(restrict, Row, Options), Query ), Row, Options, Most, Small, Large, Solved)
    ;   collect(Query, Row, Options, Most, Small, Small, Solved) ),
    (   Solved == []
    ->  % A negation fails on variables, but may well hold of the likeliest sequences.
        collect(( maplist(member, Row, Options), Query ), Row, Options, Most, Small, Small, Found)
    ;   Found = Solved ).

only_option(Options, Label) :- ignore(Options = [Label]).

% Lists the completions of Goal, each as the ranks of its labels among the options.
collect(Goal, Row, Options, Most, Small, Limit, Found) :-
    nb_setval(ablkit_found, []),
    Complete = ( b_setval(ablkit_open, Row-Options), Goal, label_open(Row), maplist(member, Row, Options) ),
    catch(bounded(first_few(Complete, Row, Options, Most, Small), Limit), _, true),
    nb_getval(ablkit_found, Latest),
    reverse(Latest, Found).

first_few(Complete, Row, Options, Most, Small) :-
    (   call(Complete),
        maplist(rank, Row, Options, Ranks),
        nb_getval(ablkit_found, Earlier), nb_setval(ablkit_found, [Ranks|Earlier]),
        (   Earlier == [] -> statistics(inferences, Now), End is Now + Small, nb_setval(ablkit_end, End) ; true ),
        length([Ranks|Earlier], Most)
    ->  true
    ;   true ).

rank(Label, Options, Rank) :- once(nth0(Rank, Options, Label)).

restrict(Label, [First|Others]) :-
    (   var(Label), maplist(integer, [First|Others])
    ->  foldl(add_to_domain, Others, First, Domain), clpfd:in(Label, Domain)
    ;   true ).

add_to_domain(Option, Domain, Domain \/ Option).

% Makes the rules' own labeling start with label_open/1, while a completion runs.
guide_labeling :- nb_current(ablkit_guided, true), !.
guide_labeling :-
    '$wrap_predicate'(clpfd:labeling(_, Variables), ablkit, _, Own,
                      ( ablkit_bridge:label_open(Variables), Own )),
    nb_setval(ablkit_guided, true).

% Labels those of Variables that are constrained positions, the one with the fewest options first.
label_open(Variables) :-
    (   nb_current(ablkit_open, Row-Options), is_list(Variables)
    ->  foldl(constrained_among(Variables), Row, Options, Open, []), label_fewest_first(Open)
    ;   true ).

constrained_among(Variables, Label, Options, Open, Rest) :-
    (   var(Label), get_attr(Label, clpfd, _), member(Variable, Variables), Variable == Label
    ->  Open = [Label-Options|Rest]
    ;   Open = Rest ).

label_fewest_first(Open) :-
    foldl(fewer, Open, none, Fewest),
    (   Fewest = _-(Label-Options)
    ->  member(Label, Options), worth_going_on, label_fewest_first(Open)
    ;   true ).

fewer(Label-Options, Best0, Best) :-
    (   var(Label), clpfd:fd_size(Label, Size), \+ ( Best0 = Least-_, Least @=< Size )
    ->  Best = Size-(Label-Options)
    ;   Best = Best0 ).

% After the first completion, the others get only the small allowance.
worth_going_on :-
    (   nb_getval(ablkit_found, [_|_]), nb_getval(ablkit_end, End), statistics(inferences, Now), Now > End
    ->  throw(enough)
    ;   true ).
