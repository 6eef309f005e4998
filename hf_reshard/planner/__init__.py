"""From the chain that the user wrote to the chain that runs. Every function here is a pure `Op -> Op` rewrite.

    written     load -> filter -> shuffle -> take
    planned     load -> permute_shards -> filter -> shuffle -> take -> in_first_epoch
    to count    load -> filter                                  (beneath the take, which needs the number of rows)

A chain is planned a *segment* at a time: a run of shuffles and of steps on single rows, over one other operation, its
base. The base's inputs are segments in turn. `segments` takes one apart, `rewrites` holds the rules, and `planned`
applies those that each way of reading needs.
"""

from hf_reshard.planner.planned import planned, planned_steps, skipping_unpermuted

__all__ = ["planned", "planned_steps", "skipping_unpermuted"]
