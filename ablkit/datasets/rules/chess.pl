% The labels are pieces and the context lists their squares, as [X, Y]. The target says
% whether any piece attacks another. There are no colours, and pawns move towards larger Y.
% Blocking is left out: a piece that blocks an attack is attacked itself.
attack(Pieces, Squares, Result) :-
    (   threat(Pieces, Squares) -> Result = true ; Result = false ).

threat(Pieces, Squares) :-
    nth0(I, Pieces, Piece),
    nth0(I, Squares, [X1, Y1]),
    nth0(J, Squares, [X2, Y2]),
    I =\= J,
    DX is X2 - X1,
    DY is Y2 - Y1,
    attacks(Piece, DX, DY).

attacks(P, DX, DY) :- knight(P), lshape(DX, DY).
attacks(P, DX, DY) :- rook(P), line(DX, DY).
attacks(P, DX, DY) :- bishop(P), diag(DX, DY).
attacks(P, DX, DY) :- queen(P), line_or_diag(DX, DY).
attacks(P, DX, DY) :- king(P), abs(DX) =< 1, abs(DY) =< 1.
attacks(P, DX, 1) :- pawn(P), abs(DX) =:= 1.

lshape(DX, DY) :- left(DX, A), fwd(DY, B), A * B =:= 2.
left(DX, Steps) :- Steps is abs(DX).
fwd(DY, Steps) :- Steps is abs(DY).

line(0, _).
line(_, 0).

diag(DX, DY) :- abs(DX) =:= abs(DY).

line_or_diag(DX, DY) :- line(DX, DY).
line_or_diag(DX, DY) :- diag(DX, DY).
