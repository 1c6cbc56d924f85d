"""The sample that the search reads, as scores on its first so many objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.subsample import first_scenes
from lcm.discovery import thresholds
from lcm.discovery.constraints import Constraints
from lcm.discovery.score import CrossValidatedScore
from lcm.distributed import Communicator
from lcm.graph import Level
from lcm.scm.basis import BasisExpansion
from lcm.scm.hidden import impute
from lcm.scm.likelihood import Structure
from lcm.scm.mechanism import Cause
from lcm.scm.table import Table


@dataclass(frozen=True, eq=False)
class Sample:
    """This worker's `scenes`. The `expansion` and the `constraints` are those without hidden causes."""

    scenes: Scenes
    expansion: BasisExpansion
    dtype: torch.dtype
    comm: Communicator
    constraints: Constraints
    min_gain: float
    design_effects: Tensor | None
    _scores: dict[tuple[Level, ...], CrossValidatedScore] = field(default_factory=dict, init=False)
    _parts: dict[int, "Sample"] = field(default_factory=dict, init=False)

    def first(self, objects: int) -> "Sample":
        """About so many objects of it, or itself if it is not much larger. What its regimes refute stays refuted."""
        if self.score().objects <= thresholds.WORTH_EXPLORING * objects:
            return self
        if objects not in self._parts:
            self._parts[objects] = replace(
                self, scenes=first_scenes(self.scenes, self.comm, objects), constraints=self.score().constraints
            )
        return self._parts[objects]

    def score(self, hidden: tuple[Level, ...] = ()) -> CrossValidatedScore:
        """With these hidden causes, all 0."""
        if hidden not in self._scores:
            expansion = self.expansion.with_hidden(hidden)
            table = Table.of(expansion, self.scenes, self.dtype, dither=True, folds=thresholds.FOLDS)
            self._scores[hidden] = self.scored(table)
        return self._scores[hidden]

    def imputed(self, structure: Structure, hidden: tuple[Level, ...]) -> tuple[CrossValidatedScore, Tensor]:
        """With the hidden causes drawn from their posterior under the structure; see `impute`."""
        table, surprise = impute(structure, self.score(hidden).table)
        return self.scored(table) if hidden else self.score(), surprise

    def with_hidden(self, table: Table, level: Level, values: Sequence[Tensor]) -> CrossValidatedScore:
        """The score of one of its tables with more hidden causes, which have the `values` [N]."""
        expansion = table.expansion.with_hidden([level] * len(values))
        coded = torch.cat([table.coded[:-1], torch.stack(list(values)).to(table.coded), table.coded[-1:]])
        return self.scored(replace(table, expansion=expansion, coded=coded))

    def scored(self, table: Table) -> CrossValidatedScore:
        """Whatever may depend on the label may depend on the table's hidden causes, which take the label's place."""
        label = self.expansion.label
        added = {Cause(False, each) for each in range(label, table.expansion.label + 1)}
        allowed = tuple(each | added if Cause(False, label) in each else each for each in self.constraints.allowed)
        constraints = replace(self.constraints, allowed=allowed)
        return CrossValidatedScore(table, self.comm, constraints, self.min_gain, self.design_effects)
