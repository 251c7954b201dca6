"""A cohort with its features, and the validations that are run on it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_wmclass import learn
from bids_wmclass.compute import Array
from bids_wmclass.errors import DataError
from bids_wmclass.group.cache import Cache
from bids_wmclass.group.cohort import Cohort
from bids_wmclass.group.confounds import baseline_predictors, coding_of, encode
from bids_wmclass.group.features import FeatureSet
from bids_wmclass.group.labels import Contrast, label_key
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.progress import Progress

logger = logging.getLogger(__name__)

METHOD_NAMES = {"network": "rfe", "roi": "svm", "voxel": "svm", "combined": "auto"}
"""The method of each analysis that is not named after its method."""
_LEAST_PER_CATEGORY = 2


@dataclass(frozen=True, eq=False)
class Finding:
    """One analysis of one contrast."""

    contrast: Contrast
    analysis: str
    result: learn.Result
    test: learn.PermutationTest | None
    other_sites: learn.Result | None
    """Each site, predicted from the others."""
    biased: learn.Metrics | None


def method_name(analysis: str) -> str:
    return METHOD_NAMES.get(analysis, analysis)


def main_analysis(settings: GroupSettings) -> str:
    """The one that the report leads with. It is fixed beforehand: the best of several would flatter."""
    return next((name for name in settings.analyses if method_name(name) == "auto"), settings.analyses[0])


def rows_of(cohort: Cohort, classes: Sequence[str]) -> pd.DataFrame:
    return cohort.included[cohort.included.group.isin(classes)]


def site_keys(scans: pd.DataFrame) -> Array:
    """So that a saved model knows a site in any spelling."""
    return scans.site.map(label_key).to_numpy(str)


def sample_of(cohort: Cohort, settings: GroupSettings, classes: Sequence[str], features: FeatureSet) -> learn.Sample:
    chosen = cohort.included.group.isin(classes).to_numpy()
    scans = cohort.included[chosen]
    covariates = cohort.covariates.loc[scans.index]
    coding = coding_of(covariates)
    for name, levels in coding.items():
        if levels and _LEAST_PER_CATEGORY * len(levels) > scans.person.nunique():
            raise DataError(
                f"The covariate {name} is text with {len(levels)} values for {scans.person.nunique()} participants. "
                "Give numbers, or a few categories."
            )
    return learn.Sample(
        features.values if chosen.all() else features.values[chosen],
        scans.group.to_numpy(str),
        tuple(classes),
        scans.person.to_numpy(str),
        site_keys(scans) if settings.site_column else None,
        encode(covariates, coding),
        features.blocks,
    )


def check_contrasts(cohort: Cohort, settings: GroupSettings) -> None:
    """Find what is wrong with any contrast's classes, sites or covariates before the long work starts."""
    stand_in = FeatureSet.of(np.arange(len(cohort.included), dtype=float)[:, None], "table", [""], [""])
    for contrast in cohort.contrasts:
        try:
            sample_of(cohort, settings, contrast.classes, stand_in)
        except DataError as error:
            raise DataError(f"{contrast}: {error}") from error


@dataclass(frozen=True, eq=False)
class Study:
    cohort: Cohort
    features: Callable[[str], FeatureSet]
    """Of an analysis, with a row for each included scan."""
    dropped: pd.DataFrame
    """The features that were left out."""
    settings: GroupSettings
    cache: Path
    progress: Progress

    @property
    def validation(self) -> learn.Validation:
        return learn.Validation(folds=self.settings.folds, repeats=self.settings.repeats, seed=self.settings.seed)

    @property
    def has_multiclass(self) -> bool:
        return self.settings.multiclass and len(self.cohort.groups) > 2

    def method(self, analysis: str) -> learn.Method:
        changes: Mapping[str, dict] = {
            "rfe": {"tuning": self.settings.tuning},
            "relieff": {"counts": tuple(sorted(self.settings.feature_counts))} if self.settings.feature_counts else {},
        }
        return replace(learn.METHODS[method_name(analysis)], **changes.get(method_name(analysis), {}))

    def sample(self, classes: Sequence[str], features: FeatureSet) -> learn.Sample:
        return sample_of(self.cohort, self.settings, classes, features)

    def _titled(self, title: str) -> Progress:
        return lambda step, total: self.progress(f"{title}: {step[:1].lower()}{step[1:]}", total)

    def validate(self, title: str, sample: learn.Sample, method: learn.Method) -> learn.Result:
        run = partial(learn.cross_validate, sample, method, self.validation, progress=self._titled(title))
        return Cache.of(self.cache, sample, method, self.validation).value("result", run)

    def _test(
        self, sample: learn.Sample, method: learn.Method, cache: Cache, progress: Progress
    ) -> learn.PermutationTest | None:
        if not self.settings.permutations:
            return None
        return learn.permutation_test(
            sample,
            method,
            self.validation,
            permutations=self.settings.permutations,
            known=cache.scores(),
            on_score=cache.keep_score,
            progress=progress,
        )

    def _tasks(self) -> Iterator[tuple[str, Contrast, str]]:
        """A title, the contrast and the analysis."""
        tasks = [(contrast, analysis) for contrast in self.cohort.contrasts for analysis in self.settings.analyses]
        for number, (contrast, analysis) in enumerate(tasks, 1):
            yield f"[{number}/{len(tasks)}] {contrast} {analysis}", contrast, analysis

    def _find(self, title: str, contrast: Contrast, analysis: str) -> Finding:
        sample, method = self.sample(contrast.classes, self.features(analysis)), self.method(analysis)
        cache, progress = Cache.of(self.cache, sample, method, self.validation), self._titled(title)
        result = cache.value(
            "result", partial(learn.cross_validate, sample, method, self.validation, progress=progress)
        )
        other_sites = biased = None
        if self.settings.site_column:
            by_site = replace(self.validation, scheme="sites")
            try:
                other_sites = cache.value(
                    "sites", partial(learn.cross_validate, sample, method, by_site, progress=progress)
                )
            except DataError as error:
                logger.warning("%s has no leave-one-site-out results. %s", contrast, error)
        if self.settings.show_biased:
            biased = cache.value(
                "biased", partial(learn.biased_metrics, sample, method, self.validation, progress=progress)
            )
        return Finding(contrast, analysis, result, self._test(sample, method, cache, progress), other_sites, biased)

    def findings(self) -> list[Finding]:
        return [self._find(*task) for task in self._tasks()]

    def multiclass(self) -> tuple[learn.MulticlassResult, learn.PermutationTest | None]:
        analysis = main_analysis(self.settings)
        sample, method = self.sample(self.cohort.groups, self.features(analysis)), self.method(analysis)
        cache, progress = Cache.of(self.cache, sample, method, self.validation), self._titled(f"All groups {analysis}")
        run = partial(learn.cross_validate_multiclass, sample, method, self.validation, progress=progress)
        return cache.value("result", run), self._test(sample, method, cache, progress)

    def baseline(self, contrast: Contrast) -> tuple[list[str], learn.Result] | None:
        """The columns at hand, and how well they alone tell the groups apart."""
        scans = rows_of(self.cohort, contrast.classes)
        predictors = baseline_predictors(self.cohort, scans.index)
        values = encode(predictors, coding_of(predictors), drop_first=False)
        if values is None:
            return None
        sample = learn.Sample(values, scans.group.to_numpy(str), contrast.classes, scans.person.to_numpy(str))
        return list(predictors), self.validate(f"{contrast} baseline", sample, learn.METHODS["auto"])

    def permute_share(self, shard: int, shards: int) -> pd.DataFrame:
        """Cache every `shards`th permutation of each test. Number 0 is the true labels."""
        tasks = [(title, str(contrast), contrast.classes, analysis) for title, contrast, analysis in self._tasks()]
        if self.has_multiclass:
            tasks.append(("All groups", "all groups", self.cohort.groups, main_analysis(self.settings)))
        share = range(shard % shards, self.settings.permutations + 1, shards) if self.settings.permutations else ()
        for title, _, classes, analysis in tasks:
            sample, method = self.sample(classes, self.features(analysis)), self.method(analysis)
            cache = Cache.of(self.cache, sample, method, self.validation)
            wanted = sorted(set(share) - cache.scores().keys())
            with self.progress(f"{title}: permuting", len(wanted)) as advance:
                for number in wanted:
                    cache.keep_score(number, learn.permutation_score(sample, method, self.validation, number))
                    advance(1)
        rows = [(contrast, analysis, len(share)) for _, contrast, _, analysis in tasks]
        return pd.DataFrame(rows, columns=["contrast", "analysis", "cached_permutations"])
