"""Every figure of a run, under the names that reports use: percent, unless the name gives a unit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ovmono3d_core.evaluation.figures import mean
from ovmono3d_core.evaluation.groups import GROUPS
from ovmono3d_core.evaluation.nhd import nhd_figures
from ovmono3d_core.evaluation.omni3d_ap import BANDS, IOUS_3D, omni3d_curves
from ovmono3d_core.evaluation.plain import Errors
from ovmono3d_core.evaluation.table import Outcome, Table
from ovmono3d_core.prompts import prompt_key

ENOUGH_TRUTHS = 10  # with fewer, one box moves a category's AP by over ten points
NAMED_IOUS = {percent: int(np.abs(IOUS_3D - percent / 100).argmin()) for percent in (15, 25, 50)}


class Scores:
    def __init__(self, outcomes: Sequence[Outcome], categories: Sequence[str]) -> None:
        self.table = table = Table(outcomes, categories)
        self.curves = omni3d_curves(table)
        self.errors = Errors(table)
        self.counted = np.bincount(table.truths.categories[table.counted], minlength=len(categories))

    def figures(self) -> dict:
        names, enough = self.table.categories, self.counted >= ENOUGH_TRUTHS
        groups = {group: [prompt_key(name) in members for name in names] for group, members in GROUPS.items()}
        return {
            **self._averages(slice(None)),
            "ap3d_min10": self._averages(enough)["ap3d"],
            "ap2d_min10": self._averages(enough)["ap2d"],
            **self.errors.overall(),
            "per_category": {
                name: self._averages([number]) | self.errors.of_category(number)
                for number, name in enumerate(names)
            },
            "groups": {group: self._averages(chosen) for group, chosen in groups.items() if any(chosen)},
            "by_range": self.errors.by_range(),
            "nhd": nhd_figures(self.table),
        }

    def _averages(self, categories: Any) -> dict:
        precision = {name: curves.precision[categories] for name, curves in self.curves.items()}
        recall = self.curves["3d"].recall[categories]
        return {
            "counted": int(self.counted[categories].sum()),
            "ap3d": mean(precision["3d"], 100),
            **{f"ap3d_{iou}": mean(precision["3d"][:, column], 100) for iou, column in NAMED_IOUS.items()},
            **{f"ap3d_{band}": mean(precision[band], 100) for band in BANDS},
            "ar3d": mean(recall[..., 2], 100),
            "ar3d_top1": mean(recall[..., 0], 100),
            "ar3d_top10": mean(recall[..., 1], 100),
            "ap2d": mean(precision["2d"], 100),
            "ap2d_50": mean(precision["2d"][:, 0], 100),
            "ar2d": mean(self.curves["2d"].recall[categories][..., 2], 100),
        }
