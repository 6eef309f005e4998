"""Work says which rows are to be read. A rank's share, a lane, a selection and a saved state are all work.

items       the kinds of item that work is a list of
boxes       a shuffle's units, slices and keys, as arithmetic
units       where those lie in the files
dealing     cutting work for consumers
gathering   putting several consumers' work together again
shuffling   the same rows in another order
text        work as JSON
"""
