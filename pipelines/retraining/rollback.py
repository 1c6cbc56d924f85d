"""`lcm rollback`. It takes no lock: a retraining job that is under way finds `latest.json` changed, and gives up."""

from lcm.errors import InputError
from pipelines.retraining.registry import Latest, Registry
from pipelines.training.folder import RunFolder


def rollback(url: str, to: str | None = None) -> str:
    """Point `latest.json` at `to`, or at the version before the latest, and say so.

    Every version after it is marked as rolled back, so that its data is not trained on again.
    """
    registry = Registry(url)
    while True:
        state = registry.read()
        if state.latest is None:
            raise InputError(f"{registry.url} has no latest.json, so there is nothing to roll back")
        target = _target(state.latest, to, registry.url)
        if not RunFolder(registry.version(target)).finished:
            raise InputError(f"{registry.version(target)} is not a finished run")
        position = [entry.version for entry in state.history].index(target)
        history = [
            entry if index < position else entry.model_copy(update={"rolled_back": index > position})
            for index, entry in enumerate(state.history)
        ]
        if registry.point(state, target, history):
            return f"latest is {target}; it was {state.latest.version}"


def _target(latest: Latest, to: str | None, url: str) -> str:
    if to is not None:
        kept = [entry.version for entry in latest.history if not entry.removed]
        if to not in kept:
            raise InputError(f"{url} has no version {to}; it has {', '.join(kept)}")
        return to
    before = latest.history[: latest.history.index(latest.current)]
    earlier = [entry.version for entry in before if not (entry.removed or entry.rolled_back)]
    if not earlier:
        raise InputError(f"{url} has no version before {latest.version} to go back to")
    return earlier[-1]
