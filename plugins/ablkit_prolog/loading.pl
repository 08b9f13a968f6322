% Loads the rules, from copies that Python writes on request, and lists what they define.

:- dynamic loading/0, copy_of/2, flag_at_start/2, predicate_at_start/2.

load(Trust, [Name, Path], [Query, Labels, Open], Limit) :-
    (   Trust == trusted -> M = user, Options = [] ; guard(M, Options) ),
    assertz(rules_module(M)),
    assertz(copy_of(Name, Path)),
    keep_overflows_uncaught(M),
    set_prolog_flag(encoding, utf8),
    forall(current_prolog_flag(Flag, Value), assertz(flag_at_start(Flag, Value))),
    forall(current_predicate(M:Own/Arity), assertz(predicate_at_start(Own, Arity))),
    setup_call_cleanup(
        assertz(loading),
        bounded(load_files(M:Path, [silent(true)|Options]), Limit),
        retractall(loading)),
    send([directive, Name]),
    maplist(define_label(M), Labels),
    maplist(declare_open(M), Open),
    (   untrusted -> ablkit_guard:check_query(M, Query) ; true ).

% Untrusted rules stay out of the module user, where they could define the system's hooks.
guard(ablkit_rules, [sandboxed(true)]) :-
    module_property(ablkit_bridge, file(Bridge)),
    absolute_file_name('guard.pl', Guard, [relative_to(Bridge)]),
    load_files(Guard, [silent(true)]),
    assertz(untrusted).

% A label that nothing defines holds of itself.
define_label(M, Label) :-
    Fact =.. [Label, Label],
    (   ( reserved(Label, 1) ; current_predicate(M:Label/1) ) -> true ; assertz(M:Fact) ).

declare_open(M, [Name, Arity]) :-
    (   ( reserved(Name, Arity) ; current_predicate(M:Name/Arity) )
    ->  format(atom(Text), '~w/~w is an unknown fact, so the file must not define it', [Name, Arity]),
        throw(ablkit(Text))
    ;   dynamic(M:Name/Arity), functor(Head, Name, Arity), assertz(open_predicate(Head)) ).

reserved(Name, Arity) :- functor(Head, Name, Arity), '$c_current_predicate'(_, system:Head).
reserved(Name, _) :- memberchk(Name, [(:), (:-), (?-), (=>), (?=>)]).

% Problems. SWI-Prolog only prints them, and goes on with clauses missing.

place(File, Line, Place) :-
    (   copy_of(Name, File) -> true ; Name = File ),
    format(atom(Place), '~w:~w', [Name, Line]).

here(Place) :- ( source_location(File, Line) -> place(File, Line, Place) ; once(copy_of(Place, _)) ).

:- multifile user:message_hook/3.
user:message_hook(Message, Kind, _) :-
    (   loading, memberchk(Kind, [error, warning])
    ->  ( harmful(Message, Kind, Place, Text) -> send([problem, Place, Text]) ; true )
    ;   untrusted ).

harmful(error(syntax_error(What), file(File, Line, Column, _)), _, Place, Text) :- !,
    place(File, Line, Start), format(atom(Place), '~w:~w', [Start, Column]),
    explain(error(syntax_error(What), _), Text).
harmful(Message, Kind, Place, Text) :-
    (   Kind == error
    ;   functor(Message, Name, _),
        memberchk(Name, [goal_failed, init_goal, redefine_procedure, unhandled_exception])
    ), !,
    here(Place),
    (   untrusted, ablkit_guard:refusal(Message, Text) -> true ; message_text(Message, Text) ).

% Module headers and neighbouring files are rewritten as a file loads, so that all
% predicates land in one module.

rewritten(module(_, Exports), Directives) :-
    findall((:- op(Priority, Type, Name)), member(op(Priority, Type, Name), Exports), Directives).
rewritten(encoding(_), []).
rewritten(Goal, Directives) :-
    loads(Goal, How, Specs), is_list(Specs), ( Specs = [Spec] -> is_neighbour(Spec) ; true ),
    maplist(loading_directive(How), Specs, Directives).

loads(include(Spec), include, [Spec]).
loads([H|T], ensure_loaded, [H|T]).
loads(use_module(Spec, _), ensure_loaded, [Spec]).
loads(Goal, ensure_loaded, Specs) :-
    compound(Goal), compound_name_arguments(Goal, Name, [Arg]),
    memberchk(Name, [consult, ensure_loaded, use_module, reexport]),
    (   is_list(Arg) -> Specs = Arg ; Specs = [Arg] ).

is_neighbour(Spec) :- ground(Spec), ( atomic(Spec) -> true ; Spec = _/_ ).

loading_directive(How, Spec, (:- Goal)) :-
    (   is_neighbour(Spec)
    ->  format(atom(Wanted), '~w', [Spec]),
        source_location(File, _), once(copy_of(Parent, File)), here(Place),
        send([file, Place, Parent, Wanted]),
        receive([Name, Path]),
        (   copy_of(Name, Path) -> true ; assertz(copy_of(Name, Path)) ),
        Goal =.. [How, Path]
    ;   Goal =.. [How, Spec] ).

expand(Term, Directives) :-
    loading,
    alive,
    nonvar(Term), ( Term = (:- Goal) -> true ; Term = (?- Goal) ), nonvar(Goal),
    source_location(File, Line), copy_of(_, File), !,
    place(File, Line, Place), send([directive, Place]),
    once(rewritten(Goal, Directives)).

% The program: its module, its predicates, what it imports, and the flags that it has changed.

program([M, Predicates, Imports, Flags]) :-
    rules_module(M),
    findall(Predicate, own_predicate(M, Predicate), Predicates),
    findall([Name, Arity, Library],
            ( current_predicate(M:Name/Arity), functor(Head, Name, Arity),
              predicate_property(M:Head, imported_from(Library)), module_property(Library, class(Class)),
              Class \== system ),
            Imports),
    findall(Flag, ( flag_at_start(Flag, Value), \+ current_prolog_flag(Flag, Value) ), Flags).

own_predicate(M, [Name, Arity, Kind, Modes, Clauses]) :-
    current_predicate(M:Name/Arity), functor(Head, Name, Arity),
    \+ predicate_at_start(Name, Arity),
    \+ predicate_property(M:Head, imported_from(_)),
    \+ sub_atom(Name, 0, _, _, '$'),
    (   member(Kind, [ssu, tabled, det, foreign, (dynamic)]), predicate_property(M:Head, Kind) -> true
    ;   Kind = plain ),
    (   predicate_property(M:Head, meta_predicate(Spec)) -> Spec =.. [_|Modes] ; Modes = [] ),
    findall(Clause, own_clause(M, Head, Clause), Clauses).

own_clause(M, Head, [Head, Body, Place, Line, Text]) :-
    nth_clause(M:Head, _, Ref),
    alive,
    catch(clause(M:Head, Body, Ref), _, Body = '$opaque'('a clause that cannot be read')),
    (   clause_property(Ref, file(File)), copy_of(_, File), clause_property(Ref, line_count(Line))
    ->  place(File, Line, Place),
        copy_term((Head :- Body), Copy), numbervars(Copy, 0, _, [singletons(true)]),
        (   Copy = (Shown :- true) -> true ; Shown = Copy ),
        Style = [quoted(true), numbervars(true), spacing(next_argument), module(M)],
        format(atom(Text), '~W.', [Shown, Style])
    ;   Place = '', Line = 0, Text = '' ).

:- multifile system:term_expansion/2.
:- dynamic system:term_expansion/2.
system:term_expansion(Term, Directives) :- expand(Term, Directives).
