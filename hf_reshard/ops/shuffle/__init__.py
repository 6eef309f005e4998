"""shuffle: every row once, in an order that is spread over the whole dataset and can be resumed by seeking.

It has two halves, which the planner puts apart. At the files, `Scatter` cuts the data into shards and permutes them
(`shards`), and reads several at a time, a slice of each in turn (`interleaving`). Above any filters and maps,
`Shuffle` takes a few thousand rows at a time and permutes those (`window`).

    the files        | A | B | C | D | E | F |          shards
    permuted         | E | B | F || A | D | C |         a consumer's share is a stretch of these
    in slices          E1 B1 F1 E2 B2 F2  A1 D1 C1 A2 D2 C2         three shards are open at a time
    in windows        [E1 B1 F1][E2 B2 F2][A1 D1 C1][A2 D2 C2]      each is permuted, row by row

Nothing here draws from a running generator. The shards' order follows from the seed and the epoch, and a window's
order from those and the cursor at which it starts. So a saved state holds only where its window starts and how many
of its rows are gone, and resuming reads that one window again.

Where a consumer must get an exact number of rows, `dealing` takes the place of the first half.
"""
