"""The speed of nested validation, beside the same procedure written plainly with scikit-learn and skrebate.

    python benchmarks/learning.py speed      the papers' sizes, about two minutes
    python benchmarks/learning.py default    every analysis with its 99 permutations
    python benchmarks/learning.py scale      ten times the participants

The plain versions would take hours, so a part of each is timed and multiplied up. The tables say which part.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
from measure import COST_COLUMNS, Cost, print_table
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from skrebate import ReliefF

from bids_wmclass.compute import thread_count, thread_limit
from bids_wmclass.learn import METHODS, Bagging, GridSearch, Sample, Validation, cross_validate, permutation_score
from bids_wmclass.learn.elimination import COST, WIDTH
from bids_wmclass.learn.grid import PAPER_COUNTS, narrowest_width

VOXELS = 49_034
BLOCKS = {"network": 540, "regions": 140, "voxel FA": VOXELS, "voxel MD": VOXELS}
ANALYSES = {
    "network": ("rfe", 540),
    "roi": ("svm", 70),
    "voxel": ("svm", VOXELS),
    "relieff": ("relieff", VOXELS),
    "combined": ("auto", sum(BLOCKS.values())),
}
DEFAULT, ONCE = Validation(), Validation(repeats=1)


def cohort(cases, controls, columns):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((cases + controls, columns), dtype=np.float32)
    features[:cases, ::50] += 4 / (cases + controls) ** 0.5
    blocks = np.repeat(list(BLOCKS), list(BLOCKS.values())) if columns > VOXELS else None
    return Sample(features, ["case"] * cases + ["control"] * controls, ("control", "case"), blocks=blocks)


def run(analysis, cases, controls, validation, harmonise=False, permuted=False):
    name, columns = ANALYSES[analysis]
    sample, warm_up = cohort(cases, controls, columns), cohort(6, 6, 20)
    cross_validate(replace(warm_up, sites=np.arange(12) % 2), METHODS[name], ONCE)
    if harmonise:
        rows = cases + controls
        sample = replace(sample, sites=np.arange(rows) % 14, covariates=np.random.default_rng(0).random((rows, 2)))
    wall, cpu = time.perf_counter(), time.process_time()
    if permuted:
        permutation_score(sample, METHODS[name], validation, 1)
    else:
        cross_validate(sample, METHODS[name], validation)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak)


def alone(*arguments, **options):
    """In a fresh process, so that the peak memory is this run's."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(run, *arguments, **options).result()


def cpu_seconds(function, *arguments):
    start = time.process_time()
    with thread_limit(1):
        function(*arguments)
    return time.process_time() - start


def svc(cost, sigma):
    return SVC(C=cost, gamma=0.5 / sigma**2, class_weight="balanced")


def plain_member(features, y):
    """One of the 702: scale, rank, eliminate, and try the grid on the held-out row."""
    features = scale(features.astype(float))
    held_out, features, y = features[:1], features[1:], y[1:]
    subsets = [np.arange(len(y)) != row for row in range(len(y))]
    worst = np.abs([scale(y[rows].astype(float)) @ scale(features[rows]) for rows in subsets]).min(0)
    left = list(np.argsort(-worst)[: Bagging.candidates])
    while left:
        for cost in Bagging.costs:
            for width in Bagging.widths:
                svc(cost, width * len(left) ** 0.5).fit(features[:, left], y).decision_function(held_out[:, left])
        model = svc(COST, WIDTH * len(left) ** 0.5).fit(features[:, left], y)
        duals, support = model.dual_coef_[0], model.support_vectors_
        gram = rbf_kernel(support, gamma=model.gamma)
        changes = [duals @ (gram * np.expm1(model.gamma * (f[:, None] - f) ** 2)) @ duals for f in support.T]
        left.pop(np.abs(changes).argmin())


def plain_network():
    sample = cohort(10, 17, 540)
    return (
        702 / 3 * sum(cpu_seconds(plain_member, sample.features[k:][:26], sample.targets[k:][:26]) for k in (0, 1, 0))
    )


def plain_relieff():
    """The CPU seconds of 100 outer folds: of their six ReliefF runs, and of their 25 grids."""
    sample, share, thinning = cohort(70, 114, VOXELS), 25, 3
    rows = np.random.default_rng(0).permutation(184)[:166]
    features, y = scale(sample.features[rows].astype(float)), sample.targets[rows]
    part = features[:, ::share]
    ranking = [cpu_seconds(ReliefF(n_neighbors=10).fit, part[:size], y[:size]) for size in (133, 166)]
    middle = features[:, : PAPER_COUNTS[2]]
    narrowest = narrowest_width(cdist(middle, middle, "sqeuclidean"), np.arange(166))
    cells = [(cost, width) for cost in GridSearch.costs for width in GridSearch.widths if width >= narrowest]

    def grid():
        for cost, width in cells[::thinning]:
            svc(cost, width).fit(middle[:133], y[:133]).decision_function(middle[133:])

    return 100 * share * (5 * ranking[0] + ranking[1]), 100 * 25 * thinning * cpu_seconds(grid)


def speed():
    print(f"Default validation, {thread_count()} threads\n")
    ranking, grids = plain_relieff()
    rows = []
    for title, cost, plain, timed_part in [
        ("network, 27 x 540", alone("network", 10, 17, DEFAULT), plain_network(), "3 of 702 members"),
        (
            "relieff, 184 x 49,034",
            alone("relieff", 70, 114, DEFAULT),
            ranking + grids,
            f"2 ReliefF runs on 1/25 of the voxels ({ranking / (ranking + grids):.0%} of it); 1/3 of one coarse grid",
        ),
    ]:
        rows.append([title, *cost.cells(), f"{plain:,.0f}", f"{plain / cost.cpu_seconds:,.0f}x", timed_part])
    print_table(["design", *COST_COLUMNS, "plain, CPU s", "CPU ratio", "timed of the plain version"], rows)

    print("One repeat at 184 participants, without and with 14 sites and 2 covariates, in CPU seconds\n")
    times = np.array([[run(a, 70, 114, ONCE, harmonise).cpu_seconds for harmonise in (0, 1)] for a in ANALYSES])
    rows = [
        [name, f"{plain:.2f}", f"{harmonised:.2f}", f"{harmonised / plain - 1:+.0%}"]
        for name, (plain, harmonised) in zip([*ANALYSES, "all"], [*times, times.sum(0)], strict=True)
    ]
    print_table(["analysis", "plain", "harmonised", "change"], rows)


def default():
    print("One contrast in CPU seconds: the validation, plus 100 times one timed permutation\n")
    table = np.array(
        [
            [
                run(analysis, *size, DEFAULT).cpu_seconds
                + 100 * run(analysis, *size, DEFAULT, permuted=True).cpu_seconds
                for size in [(10, 17), (84, 137)]
            ]
            for analysis in ANALYSES
        ]
    )
    rows = [
        [name, *(f"{v:,.0f}" for v in row)]
        for name, row in zip([*ANALYSES, "all"], [*table, table.sum(0)], strict=True)
    ]
    print_table(["analysis", "27 participants", "221 participants"], rows)


def scale_up():
    print(f"Ten times the participants, one repeat of 10 folds, {thread_count()} threads\n")
    sizes = {"network": (100, 170), "voxel": (700, 1140), "relieff": (700, 1140)}
    rows = [[analysis, f"{sum(size):,}", *alone(analysis, *size, ONCE).cells()] for analysis, size in sizes.items()]
    print_table(["analysis", "participants", *COST_COLUMNS], rows)


def main():
    parts = {"speed": speed, "default": default, "scale": scale_up}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
