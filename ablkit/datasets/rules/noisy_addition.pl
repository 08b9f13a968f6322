% For ProbLog. The labels are two digits. Their sum is written down rightly four times in
% five; otherwise any total from 0 to 18 is.
0.8::careful.
1/19::slip(0); 1/19::slip(1); 1/19::slip(2); 1/19::slip(3); 1/19::slip(4);
1/19::slip(5); 1/19::slip(6); 1/19::slip(7); 1/19::slip(8); 1/19::slip(9);
1/19::slip(10); 1/19::slip(11); 1/19::slip(12); 1/19::slip(13); 1/19::slip(14);
1/19::slip(15); 1/19::slip(16); 1/19::slip(17); 1/19::slip(18).

addition([A, B], Sum) :- careful, Sum is A + B.
addition([_, _], Sum) :- \+ careful, slip(Sum).
