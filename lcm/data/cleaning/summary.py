"""What cleaning found, as `graph.json` stores it and as the summary, the report and `lcm check` tell it."""

from pydantic import BaseModel, ConfigDict


class SampleSummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    scenes: int
    """That were examined."""
    independent_scenes: int
    """The number of independent scenes that they are worth."""
    used_scenes: int
    """Those left after repeats were set aside and a series was thinned."""
    repeated_scenes: int = 0
    repeated_objects: int = 0
    """Of repeated scenes, and those that their own scene holds already."""
    near_repeats: int = 0
    left_out: list[str] = []
    """What the reader took for no attribute, and why."""
    outliers: dict[str, int] = {}
    """Cells that were taken as missing, by attribute."""
    intervened: dict[str, int] = {}
    """Values that were set from outside, by attribute."""
    gaps: dict[str, list[str]] = {}
    """For each attribute whose values are not missing by pure chance, the variables that say when they are."""
    optimism: float = 0.0
    """Nats per object by which scenes that depend on the training scenes fit better than new ones."""

    def sentences(self) -> list[str]:
        """Names are quoted, with their control characters escaped."""
        lines = [f"The {self.scenes:,} scenes examined are worth about {self.independent_scenes:,} independent ones."]
        if self.left_out:
            lines.append(f"Left out on reading: {'; '.join(self.left_out)}.")
        if self.repeated_objects:
            scenes = f", in {self.repeated_scenes:,} repeated scenes" if self.repeated_scenes else ""
            lines.append(f"Set aside as repeats: {self.repeated_objects:,} objects{scenes}.")
        if self.near_repeats:
            lines.append(f"Set aside as near repeats: {self.near_repeats:,} scenes.")
        if thinned := self.scenes - self.repeated_scenes - self.near_repeats - self.used_scenes:
            lines.append(f"Set aside as too like their neighbours in the data's order or group: {thinned:,} scenes.")
        if self.outliers:
            cells = ", ".join(f"{count:,} of {name!r}" for name, count in self.outliers.items())
            lines.append(f"Set aside as outliers or sentinels: {sum(self.outliers.values()):,} cells ({cells}).")
        if self.intervened:
            cells = ", ".join(f"{count:,} of {name!r}" for name, count in self.intervened.items())
            lines.append(f"Intervened on, and so taken as causes only: {cells}.")
        for name, causes in self.gaps.items():
            lines.append(f"Whether {name!r} is missing depends on {', '.join(map(repr, causes))}; this is allowed for.")
        return lines
