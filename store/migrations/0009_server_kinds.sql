-- The codes of the kinds of record that a server can read. The default is for the first release, which sets none.
ALTER TABLE servers ADD COLUMN kinds VARCHAR(1024) NOT NULL
    DEFAULT '1 2 3 4 5 6 7 8 9 10 11 12 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 80 109 110 130 131 132 133 140 170 171 172 173 190 191';
