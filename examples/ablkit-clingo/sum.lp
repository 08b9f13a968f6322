% label(Position, Label) is given, with positions from 0. Each target(Y) is entailed.
target(Sum) :- Sum = #sum { Digit, Position : label(Position, Digit) }.
