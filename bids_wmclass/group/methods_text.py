"""A methods paragraph for a manuscript, from what really ran."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from bids_wmclass import __version__, learn
from bids_wmclass.group.extraction import WHITE_MATTER_FA, needs
from bids_wmclass.group.imaging import Imaging
from bids_wmclass.group.study import Finding, Study, main_analysis
from bids_wmclass.reports.group_text import words
from bids_wmclass.wording import in_words

_REFERENCES = {
    "Berrett et al., 2020": "The conditional permutation test for independence while controlling for confounders. "
    "J R Stat Soc B 82:175.",
    "Besag and Clifford, 1991": "Sequential Monte Carlo p-values. Biometrika 78:301.",
    "Demirhan et al., 2015": "Feature selection improves the accuracy of classifying Alzheimer disease using "
    "diffusion tensor images. Proc IEEE ISBI, p. 126.",
    "Fortin et al., 2017": "Harmonization of multi-site diffusion tensor imaging data. NeuroImage 161:149.",
    "Guyon et al., 2002": "Gene selection for cancer classification using support vector machines. Mach Learn 46:389.",
    "Kellner et al., 2016": "Gibbs-ringing artifact removal based on local subvoxel-shifts. Magn Reson Med 76:1574.",
    "Kononenko, 1994": "Estimating attributes: analysis and extensions of RELIEF. Proc ECML, p. 171.",
    "Mori et al., 2008": "Stereotaxic white matter atlas based on diffusion tensor imaging in an ICBM template. "
    "NeuroImage 40:570.",
    "Tzourio-Mazoyer et al., 2002": "Automated anatomical labeling of activations in SPM using a macroscopic "
    "anatomical parcellation of the MNI MRI single-subject brain. NeuroImage 15:273.",
    "Veraart et al., 2016": "Denoising of diffusion MRI using random matrix theory. NeuroImage 142:394.",
    "Wee et al., 2011": "Enriched white matter connectivity networks for accurate identification of MCI patients. "
    "NeuroImage 54:1812.",
}
_STEPS = {
    "denoise": "MP-PCA denoising (Veraart et al., 2016)",
    "unring": "Gibbs unringing (Kellner et al., 2016)",
    "motion": "correction of head motion and eddy currents with rotated b-vectors",
    "dropout": "detection of signal dropout",
    "distortion": "correction of susceptibility distortion",
}
_ATLAS_CREDITS = {"AAL": " (Tzourio-Mazoyer et al., 2002)", "JHU": " (Mori et al., 2008)"}
_GRAPH_MEASURES = {"clustering": "weighted clustering coefficient (Wee et al., 2011)", "onnela": "Onnela coefficient"}


def _distinct(values: Iterable[object]) -> str:
    return in_words(list(dict.fromkeys(map(str, values))), "or")


def _cohort(study: Study, tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    groups = tables["cohort"]
    sizes = in_words([f"{row.participants} {row.group}" for row in groups.itertuples()])
    yield f"Data of {groups.participants.sum()} participants ({sizes}) were analysed with bids_wmclass {__version__}."
    if groups.left_out.sum():
        yield f"Another {groups.left_out.sum()} of these groups had been left out."
    if groups.scans.sum() > groups.participants.sum():
        yield f"All {groups.scans.sum()} usable scans were used, and a participant's scans were kept in one fold."
    elif study.cohort.scans.person.duplicated().any():
        yield "Each participant's first usable scan was used."


def _images(study: Study, imaging: Imaging) -> Iterator[str]:
    scans, analyses, processing = len(study.cohort.included), study.settings.analyses, imaging.processing
    steps = [
        text if imaging.steps[step] == scans else f"{text} in {imaging.steps[step]} of {scans} scans"
        for step, text in _STEPS.items()
        if imaging.steps.get(step)
    ]
    if steps:
        yield f"Preprocessing comprised: {'; '.join(steps)}."
    yield (
        "Diffusion tensors were fitted by weighted least squares, and each scan was registered to the template "
        f"{imaging.standard.name} by an affine and a diffeomorphic transform."
    )
    if needs(analyses, "network"):
        atlas, measure = imaging.networks.atlas.name, study.settings.graph_measure
        measure = _GRAPH_MEASURES.get(measure, measure)
        yield (
            f"Deterministic streamlines were seeded at FA ≥ {processing.get('seed_fa')}, stopped below "
            f"{processing.get('stop_fa')}, and kept from {processing.get('min_length', 0):g} to "
            f"{processing.get('max_length', 0):g} mm. They joined the regions that they "
            f"{'ended in' if processing.get('edges') == 'endpoints' else 'passed through'}, among "
            f"{len(imaging.regions)} of the {atlas} atlas{_ATLAS_CREDITS.get(atlas, '')}. In each of six networks "
            f"(count, FA, MD and the three eigenvalues), a region's feature was its {measure}."
        )
    if needs(analyses, "region"):
        atlas = imaging.wm_atlas.name
        yield f"Regional features were means in {atlas} regions{_ATLAS_CREDITS.get(atlas, '')} and their composites."
    if imaging.template:
        group = study.settings.template_group
        members = f"of group {group}, which were not tested" if group else "drawn without regard to labels"
        yield (
            f"Voxel features were unsmoothed values where a minimal-deformation study template had FA above "
            f"{WHITE_MATTER_FA}; it was built from {imaging.template_members} scans {members}."
        )


def _method(method: learn.Method, features: int) -> str:
    if isinstance(method, learn.Bagging):
        return (
            "a bagged RBF support vector machine (SVM) whose members each kept the best "
            f"{min(method.candidates, features)} by leave-one-out Pearson correlation and reduced them by recursive "
            "elimination (Guyon et al., 2002; Wee et al., 2011), tuned for "
            f"{'AUC' if method.tuning == 'auc' else 'balanced accuracy'}"
        )
    if not isinstance(method, learn.GridSearch):
        return "a blend of linear and RBF SVMs on all features and on the best of them, weighted by inner validation"
    if not method.relieff:
        return "an RBF SVM tuned on a coarse and a fine grid (Demirhan et al., 2015)"
    counts = _distinct(f"{count:,}" for count in method.counts_for(features))
    return f"a grid-tuned RBF SVM on the best {counts} by ReliefF (Kononenko, 1994; Demirhan et al., 2015)"


def _learning(study: Study, findings: Sequence[Finding], tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    settings = study.settings
    for analysis in settings.analyses:
        own = [finding.result for finding in findings if finding.analysis == analysis]
        features = len(own[0].weights)
        yield (
            f"The analysis '{analysis}' gave {features:,} features to {_method(study.method(analysis), features)}, "
            f"in {_distinct(result.scheme for result in own)} cross-validation."
        )
    if len(settings.analyses) > 1:
        yield f"The main analysis was '{main_analysis(settings)}'."
    yield "Imputation, scaling, selection and tuning were fitted within each training fold, and classes were weighted."
    if settings.covariates:
        yield f"The linear effects of {in_words(settings.covariates)} were removed there too, without the labels."
    if settings.site_column:
        yield "Sites were harmonised there with ComBat (Fortin et al., 2017), and folds were stratified by site."
    if settings.covariates or settings.site_column:
        yield (
            "Before that correction, long-tailed positive features were Box-Cox transformed; after it, features with "
            "a floor or whose spread followed a confound were dropped."
        )
    if any(finding.other_sites for finding in findings):
        yield "Each site was also predicted from the others."
    yield "Balanced accuracy is given with a 95% Wilson interval, widened for the dependence between folds."
    if settings.permutations:
        manner = " within sites" * bool(settings.site_column)
        manner += " conditional on the covariates (Berrett et al., 2020)" * bool(settings.covariates)
        yield (
            f"P-values come from up to {settings.permutations} permutations of the labels{manner}, each of which, like "
            "the true labels, went through one repeat of the whole procedure with a coarser search, stopping early "
            "where clearly not significant (Besag and Clifford, 1991). They are not corrected for multiple tests."
        )
    if len(tables["baselines"]):
        predictors = _distinct(map(words, tables["baselines"].predictors))
        yield f"A baseline classifier was given only {predictors}."


def methods_text(
    study: Study, findings: Sequence[Finding], tables: Mapping[str, pd.DataFrame], imaging: Imaging | None
) -> list[str]:
    """The paragraph, then each work that it cites."""
    parts = [_cohort(study, tables), _images(study, imaging) if imaging else (), _learning(study, findings, tables)]
    paragraph = " ".join(sentence for part in parts for sentence in part)
    return [paragraph, *(f"{work}. {title}" for work, title in _REFERENCES.items() if work in paragraph)]
