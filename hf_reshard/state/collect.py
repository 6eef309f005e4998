"""Finding every consumer's state in what a job has saved."""

from collections.abc import Iterator, Mapping
from typing import Any

from hf_reshard.chain.op import Op
from hf_reshard.errors import StateError
from hf_reshard.state._compat import STEPS_SINCE_SNAPSHOT
from hf_reshard.state.job import JOB_KEY, JobState
from hf_reshard.state.matching import Matcher
from hf_reshard.state.state import FORMAT_KEY, FORMAT_VERSION, Layout, Saved, State


def load_state(saved: Any) -> Saved:
    if not isinstance(saved, Mapping) or FORMAT_KEY not in saved:
        raise StateError("this is not a state saved by a ShardedDataset's state_dict()")
    if (version := saved[FORMAT_KEY]) not in range(1, FORMAT_VERSION + 1):
        raise StateError(f"this state has format version {version!r}; upgrade hf_reshard to read it")
    try:
        if version == FORMAT_VERSION:
            return State.load(saved)
        from hf_reshard.migrations.states import load_earlier_state

        return load_earlier_state(saved)
    except StateError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StateError(f"this state is damaged ({type(error).__name__}: {error})") from None


def find_states(saved: Any) -> Iterator[Saved]:
    """Every dataset state in a list or dict of them, or in the states of loaders."""
    if isinstance(saved, Mapping):
        if FORMAT_KEY in saved:
            yield load_state(saved)
            return
        if JOB_KEY in saved:
            yield from find_states(JobState.load(saved).consumers)
            return
        if saved.get(STEPS_SINCE_SNAPSHOT):
            raise StateError("this loader state lies between two snapshots; save it with snapshot_every_n_steps=1")
        saved = list(saved.values())
    if isinstance(saved, list | tuple):
        for item in saved:
            yield from find_states(item)


def complete_set(saved: Any) -> list[Saved]:
    """One state for each consumer of a layout, in order."""
    states = list(find_states(saved))
    if not states:
        raise StateError("resume_from() found no saved state; pass a list of every rank's state_dict()")
    first, by_consumer = states[0], dict[tuple[int, int], Saved]()
    expected = _shared(first)
    for state in states:
        for name, value in _shared(state).items():
            if value != expected[name]:
                raise StateError(f"the states are not from one run: they differ in {name}")
        known = by_consumer.setdefault((state.rank, state.worker), state)
        if known is not state and known.dump() != state.dump():  # tensor-parallel peers save equal ones
            raise StateError(f"rank {state.rank}, worker {state.worker} has two states that differ")
    consumers = [(rank, worker) for rank in range(first.layout.world_size) for worker in range(first.layout.workers)]
    for rank, worker in consumers:
        if (rank, worker) not in by_consumer:
            raise StateError(f"the state of rank {rank} (worker {worker}) is missing; resume_from() needs every rank's")
    return [by_consumer[consumer] for consumer in consumers]


def layout_of(job: JobState) -> Layout:
    """For the price of loading one consumer's state."""
    return load_state(job.consumers[0]).layout


def chain_of(states: list[Saved], matcher: Matcher, allow_changes: bool) -> Op:
    """The matcher's chain; or if the states' run began under an earlier release, the same with the splits of that."""
    has_splits = any(op.made_by for op in matcher.op.walk())
    if not has_splits or (isinstance(states[0], State) and matcher.fits(states, allow_changes)):
        return matcher.op
    from hf_reshard.migrations.splits import with_earlier_splits

    return with_earlier_splits(states, matcher.op, allow_changes)


def _shared(state: Saved) -> dict[str, Any]:
    """What all the states of one run have in common."""
    files, steps = state.identity
    return {"format": type(state), "files": files, "steps": steps, "epoch": state.epoch, "layout": state.layout}
