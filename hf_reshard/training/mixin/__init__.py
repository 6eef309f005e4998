"""`TrainerMixin`: a trainer gets what it would get from a `Dataset` in memory, or is refused with the reason.

trainer.py       the methods of `Trainer` that it replaces
refusals.py      subclasses and arguments that it can't honour
shuffling.py     where the shuffle goes that `Trainer`'s sampler would do
readers.py       two ways for ranks to get rows: from their own shares, or in order from one reader
feeds.py         training batches from each of those
evaluation.py    evaluation batches from each, so that every row counts once
packed_rows.py   batches of packed rows, as a transformers model needs them
"""
