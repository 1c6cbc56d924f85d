"""What the structural model asks of a mechanism, whatever its form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from torch import Tensor

from lcm.scm.basis import BasisExpansion
from lcm.scm.table import Table


class Cause(NamedTuple):
    """A variable of the object itself, or an attribute of its parent, numbered as in `BasisExpansion`."""

    of_parent: bool
    variable: int


class Mechanism(ABC):
    """f(own variables) + h(parent's attributes): the location of a number, or the logits of a categorical attribute.

    While a graph is sought it is cross-fitted: each fold of a table is read with parameters from the other folds.
    """

    @property
    @abstractmethod
    def outputs(self) -> int:
        """1 for a number, and otherwise the number of levels."""

    @abstractmethod
    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        """All that it reads."""

    @abstractmethod
    def __call__(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        """[outputs, rows], for every object or for each `subject` with its `parent`, read from `parents` if given.

        A number's location may be followed by a row with the log of its noise's scale.
        """

    @abstractmethod
    def parameters(self) -> list[Tensor]:
        """What gradient descent may change."""

    @abstractmethod
    def averaged(self, expansion: BasisExpansion, by_class: bool) -> Self:
        """One mechanism for all folds. With `by_class`, training may then give each label slopes of its own."""

    @abstractmethod
    def renumbered(self, number: Callable[[int], int]) -> Self:
        """The same in an expansion where each feature has another `number`, in the same order."""

    @classmethod
    @abstractmethod
    def slopes(cls, mechanisms: Mapping[int, Self], table: Table, of_parent: bool) -> Tensor:
        """[D, V, N]: ∂f/∂variable, or ∂h/∂variable, of the mechanisms by their targets; 0 in the other rows.

        Of logits it is the root mean square over the levels.
        """


def slopes_of(mechanisms: Mapping[int, Mechanism], table: Table, of_parent: bool) -> Tensor:
    """`Mechanism.slopes`, of mechanisms of any forms."""
    blocks = [
        form.slopes({target: each for target, each in mechanisms.items() if type(each) is form}, table, of_parent)
        for form in dict.fromkeys(type(each) for each in mechanisms.values())
    ]
    return (
        sum(blocks[1:], blocks[0]) if blocks else table.coded.new_zeros(table.expansion.attributes, *table.coded.shape)
    )
