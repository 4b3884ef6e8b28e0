"""The groups that a report neither names nor exports, since so small a group can be one person."""

import re
from collections.abc import Iterable

import pandas as pd

from nestwise.design.build import ModelFrame
from nestwise.design.columns import find_column
from nestwise.design.macro import labels
from nestwise.errors import UsageError

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")
_UNNAMED = "a small group"


class SmallGroups:
    """The groups of a `design` that have fewer than `least` rows, in the `data` or among those analysed.

    Attributes
    ----------
    by_level : dict
        Their labels, as text.
    """

    def __init__(self, data: pd.DataFrame, design: ModelFrame, least: int) -> None:
        if least < 0:
            raise UsageError(f"hide_below is a number of rows, or 0 to name every group; got {least}.")
        self.least, self.by_level = least, dict[str, set[str]]()
        for level in design.levels:
            keys = pd.DataFrame({name: find_column(data, name).astype(object) for name in level.keys})
            sizes = keys.value_counts()
            analysed = pd.MultiIndex.from_arrays(list(level.keys.values()))[level.sizes < least]
            self.by_level[level.name] = {*labels(sizes.index[sizes < least]), *labels(analysed)}
        self._quoted = {repr(label) for own in self.by_level.values() for label in own}

    def __bool__(self) -> bool:
        return bool(self._quoted)

    def unnamed(self, sentences: Iterable[str]) -> list[str]:
        """Return the sentences without the labels of these groups."""
        hidden = (
            _QUOTED.sub(lambda found: _UNNAMED if found[0] in self._quoted else found[0], text)
            for text in sentences
        )
        joined = (re.sub(f"{_UNNAMED}(, {_UNNAMED})+", "some small groups", text) for text in hidden)
        return [re.sub("(small groups?), (?=')", r"\1 and ", text) for text in joined]

    def counted(self, lost: pd.DataFrame) -> pd.DataFrame:
        """Return a table of lost groups in which these are only counted, by level and reason."""
        small = pd.Series(
            [group in self.by_level[level] for level, group in lost.iloc[:, :2].to_numpy()], dtype=bool
        )
        counts = lost[small].groupby(["Level", "Reason"], as_index=False, sort=False)["Group"].size()
        counts["Group"] = [f"{size:,} with fewer than {self.least} rows" for size in counts.pop("size")]
        return pd.concat([lost[~small], counts], ignore_index=True) if len(counts) else lost
