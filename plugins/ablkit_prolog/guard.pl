% Lets untrusted rules run only what library(sandbox) accepts. With sandboxed(true), the loader
% checks directives, clauses and expansions; this adds the query, and what the loader leaves out.
:- module(ablkit_guard, []).
:- set_module(base(system)).
:- use_module(library(lists), [member/2]).

:- dynamic set_aside/2.

% The sandbox brings libraries that expand goals, and so change the meaning of lambdas.
% Their expansions wait until the rules ask for those libraries.
expansion(system:Head, Body, Reference) :-
    member(Head, [goal_expansion(_, _), goal_expansion(_, _, _, _)]),
    clause(system:Head, Body, Reference).

:- findall(Reference, expansion(_, _, Reference), Before),
   use_module(library(sandbox), [safe_goal/1]),
   use_module(library(prolog_wrap), [wrap_predicate/4]),
   forall(( expansion(Head, Body, Reference), \+ memberchk(Reference, Before),
            clause_property(Reference, file(File)) ),
          ( erase(Reference), assertz(set_aside(File, (Head :- Body))) )).

check_query(M, Name) :-
    forall(( member(Entry/Arity, [Name/2, Name/3, '$table_update'/4]), current_predicate(M:Entry/Arity) ),
           ( functor(Goal, Entry, Arity), check(M, Goal) )).

check(M, Goal) :-
    catch(safe_goal(M:Goal), Error, true),
    (   var(Error) -> true
    ;   ( refusal(Error, Text) -> true ; ablkit_bridge:explain(Error, Text) ), throw(ablkit(Text)) ).

refusal(ablkit(Text), Text) :- atom(Text).
refusal(initialization_error(_, Error, _), Text) :- refusal(Error, Text).
refusal(unhandled_exception(Error), Text) :- refusal(Error, Text).
refusal(error(instantiation_error, sandbox(_, _)), 'the rules call a goal that is known only when they run').
refusal(error(permission_error(_, Kind, Culprit), Context), Text) :-
    memberchk(Kind, [sandboxed, sandboxed_directive, sandboxed_clause]),
    (   Context = sandbox(_, Callers), is_list(Callers) -> true ; Callers = [] ),
    outermost_system_goal([Culprit|Callers], Goal),
    functor(Goal, Name, Arity),
    format(atom(Text), 'library(sandbox) does not accept ~q', [Name/Arity]).

% Of a chain of calls, the one that the rules themselves make.
outermost_system_goal([Qualified|Callers], Goal) :-
    (   Callers = [Caller|_], \+ is_own(Caller), member(Outer, Callers), is_own(Outer)
    ->  outermost_system_goal(Callers, Goal)
    ;   strip_module(Qualified, _, Plain), ( Plain = (:- Directive) -> strip_module(Directive, _, Goal) ; Goal = Plain ) ).

is_own(Goal) :-
    predicate_property(Goal, file(File)), ablkit_bridge:copy_of(_, File).

% The copies of the rules' own files may be loaded, under the same checks.
:- multifile sandbox:safe_directive/1.
sandbox:safe_directive(_:ensure_loaded(Path)) :- atom(Path), ablkit_bridge:copy_of(_, Path).
sandbox:safe_directive(_:include(Path)) :- atom(Path), ablkit_bridge:copy_of(_, Path).

% Installed libraries load without the checks, and no other file loads at all.
:- multifile user:prolog_load_file/2.
user:prolog_load_file(M:Spec, Options) :-
    ablkit_bridge:untrusted,
    \+ ablkit_bridge:copy_of(_, Spec),
    absolute_file_name(Spec, File, [file_type(prolog), access(read), file_errors(fail)]),
    (   is_installed(File) -> true ; throw(ablkit('the rules load a file that was not saved with them')) ),
    forall(retract(set_aside(File, Clause)), assertz(Clause)),
    current_prolog_flag(sandboxed_load, true),
    setup_call_cleanup(set_prolog_flag(sandboxed_load, false),
                       load_files(M:File, Options),
                       set_prolog_flag(sandboxed_load, true)).

is_installed(File) :-
    member(Alias, [swi(.), library(.)]),
    absolute_file_name(Alias, Folder, [file_type(directory), solutions(all), file_errors(fail)]),
    atom_concat(Folder, /, Prefix),
    sub_atom(File, 0, _, _, Prefix), !.

% The loader does not check the condition of :- if.
:- wrap_predicate('$expand':'$eval_if'(Condition), ablkit, Evaluate,
                  ( ablkit_guard:check_condition(Condition), Evaluate )).

check_condition(Condition) :-
    (   current_prolog_flag(sandboxed_load, true) -> prolog_load_context(module, M), check(M, Condition) ; true ).

% The sandbox of SWI-Prolog 9.0 accepts these, although each can call a goal in its arguments.
:- wrap_predicate(sandbox:safe_primitive(Goal), ablkit, Accept, ( \+ ablkit_guard:hides_a_call(Goal), Accept )).
:- wrap_predicate(sandbox:format_calls(Format, _, _), ablkit, Accept, ( ablkit_guard:plain_format(Format), Accept )).

hides_a_call(Qualified) :-
    nonvar(Qualified), strip_module(Qualified, _, Goal), compound(Goal),
    compound_name_arguments(Goal, Name, Arguments),
    (   memberchk(Name, [message_to_string, message_to_codes])
    ;   Name == term_string, Arguments = [_, _, _]
    ;   memberchk(Name, [assert, asserta, assertz]), Arguments = [Clause|_], compound(Clause),
        compound_name_arity(Clause, Neck, 2), memberchk(Neck, [(=>), (?=>)]) ).

plain_format(Format) :-
    \+ ( ground(Format), prolog_format:format_spec(Format, Parts), memberchk(escape(_, _, 'W'), Parts) ).
