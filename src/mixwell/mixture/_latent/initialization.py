"""The search for a good optimum: races between many initializations, and between perturbations of the best so far.

A population is an array of values x mixtures x components. One pass of the kernel advances many mixtures, so the cost
of a call is shared between them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._stats.tables import EncodedTable
from ..._typing import Floats
from .._em import run_squarem
from .problem import LatentParameters, LatentProblem

_POPULATION_SIZE = 32
_RACE_ITERATIONS = (10, 10, 20)  # after each stage, the better half continues
_FINALIST_COUNT = 2  # of each race, which then converge
_MIN_FAILED_ROUNDS, _MAX_FAILED_ROUNDS, _MAX_ROUNDS = 1, 12, 32
_BUDGET_CYCLES = 2e9
_ROUND_PASSES = 900  # roughly, the iterations of single mixtures in one round
_MIN_SAMPLE_ROUNDS, _MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COMPONENT = 3, 4000, 200
_MAX_BATCH_VALUES, _MAX_BATCH_WIDTH = 1 << 16, 256  # of the coefficients of one pass, which should fit in the cache
_MAX_POPULATION_VALUES = 1 << 24
_NOISE_RANGE = (0.2, 1.5)  # of a standard deviation, in perturbation units
_BLEND_FRACTION = 0.05
_MIN_GAIN = 0.01  # in nats
_MAX_FINALIST_ITERATIONS = 200
_MIN_WEIGHT_DISTANCE = 0.02  # between the sorted weights of mixtures that are taken for different optima


class Optimum(NamedTuple):
    is_collapsed: bool
    loss: float  # in nats
    values: Floats


def choose_sample_size(cycles_per_row: float, k: int) -> int:
    """`cycles_per_row` is the cost of a pass with one mixture."""
    affordable = _BUDGET_CYCLES / (_MIN_SAMPLE_ROUNDS * _ROUND_PASSES * cycles_per_row)
    return int(max(affordable, _MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COMPONENT * k))


@dataclass(frozen=True, slots=True)
class Initializer:
    problem: LatentProblem
    center: Floats  # the values of one mixture, in which every component describes all rows or its known rows
    generator: np.random.Generator

    def draw_population(self, size: int) -> Floats:
        population = self.center[:, None].repeat(size, axis=1)
        return self._normalize(population + self._draw_noise(population))

    def find_optima(self) -> list[Optimum]:
        """Return the distinct optima that the search finds, best first. The data set must be in memory."""
        table, k = self.problem.dataset, self.problem.n_components
        assert isinstance(table, EncodedTable)
        size = max(2 * _FINALIST_COUNT, min(_POPULATION_SIZE, _MAX_POPULATION_VALUES // self.center.size))
        round_cycles = _ROUND_PASSES * table.n_rows * table.estimate_cycles(8 * k) / 8
        optima, failure_count = self._converge(self.race(self.draw_population(size), _RACE_ITERATIONS), []), 0
        for round_count in range(1, _MAX_ROUNDS):
            is_over_budget = round_count * round_cycles > _BUDGET_CYCLES
            if failure_count >= (_MIN_FAILED_ROUNDS if is_over_budget else min(2 * (k - 1), _MAX_FAILED_ROUNDS)):
                break
            best = optima[0]
            optima = self._converge(self.race(self._perturb(optima, size), _RACE_ITERATIONS, optima), optima)
            is_improved = (optima[0].is_collapsed, optima[0].loss + _MIN_GAIN) < best[:2]
            failure_count = 0 if is_improved else failure_count + 1
        return optima

    def race(self, population: Floats, stages: tuple[int, ...], known: list[Optimum] | None = None) -> Floats:
        """Return the mixtures that remain after the last stage, best first.

        One that is close to a better one, or to a `known` optimum, goes last.
        """
        known_weights = [np.sort(np.exp(each.values[0])) for each in known or ()]
        for stage, n_iterations in enumerate(stages):
            population = (
                population[:, : max(_FINALIST_COUNT, math.ceil(population.shape[1] / 2))] if stage else population
            )
            population, objectives, is_collapsed = self._advance(population, n_iterations)
            order = np.lexsort([-objectives, is_collapsed])
            unsorted: Floats = np.exp(population[0, order])
            weights: Floats = np.array([*known_weights, *np.sort(unsorted, axis=1)])
            is_close = np.abs(weights[:, None] - weights).sum(axis=2) < _MIN_WEIGHT_DISTANCE
            is_repeated = np.tril(is_close, -1).any(axis=1)[len(known_weights) :]
            is_repeated[0] &= not known or -objectives[order[0]] * self._loss_scale > known[0].loss
            population = population[:, order[np.lexsort([is_repeated, is_collapsed[order]])]]
        return population

    def blend(self, population: Floats, fraction: float = _BLEND_FRACTION) -> Floats:
        values = self.problem.blend(population.reshape(len(population), -1), self.center, fraction)
        return values.reshape(population.shape)

    @property
    def _loss_scale(self) -> float:
        """The factor from an objective to a loss. Weights far below 1 do not scale it down."""
        return max(self.problem.dataset.total_weight, self.problem.dataset.n_rows)

    def _advance(self, population: Floats, n_iterations: int) -> tuple[Floats, Floats, Floats]:
        """Return the population after plain iterations, its objectives before the last, and its collapsed mixtures."""
        problem, (n_values, size, k) = self.problem, population.shape
        max_width = min(_MAX_BATCH_WIDTH, _MAX_BATCH_VALUES // (4 * n_values))
        results = []
        for batch in np.array_split(population, math.ceil(size / max(1, max(32, max_width) // k)), axis=1):
            after = LatentParameters(batch.reshape(n_values, -1))
            for _ in range(n_iterations):
                before, after = after, problem.stabilize(after.values)
            assert after.source is not None
            objectives = problem.compute_objectives(before.values, after.source)
            results.append((after.values.reshape(batch.shape), objectives, problem.find_collapsed(after)))
        batches, all_objectives, masks = zip(*results, strict=True)
        return np.concatenate(batches, axis=1), np.concatenate(all_objectives), np.concatenate(masks)

    def _converge(self, population: Floats, known: list[Optimum]) -> list[Optimum]:
        """Return the optima of the first mixtures and the `known` ones, best first and without repetitions."""
        problem, optima, total_weight = self.problem, list(known), self._loss_scale
        for values in population.transpose(1, 0, 2)[:_FINALIST_COUNT]:
            last = run_squarem(
                problem,
                LatentParameters(values),
                _MIN_GAIN / total_weight,
                _MAX_FINALIST_ITERATIONS,
                lambda value: None,
            ).last
            optima.append(
                Optimum(problem.find_collapsed(last.after)[0], -last.objective * total_weight, last.after.values)
            )
        optima.sort(key=lambda each: each[:2])
        gaps = np.diff([each.loss for each in optima], prepend=-np.inf)
        return [each for each, gap in zip(optima, gaps, strict=True) if abs(gap) > _MIN_GAIN]

    def _perturb(self, optima: list[Optimum], size: int) -> Floats:
        """Return variations of the best optima: in most, one component is removed and another is split in two."""
        generator, k = self.generator, self.problem.n_components
        parents = np.minimum(generator.geometric(0.6, size), len(optima)) - 1
        population = self.blend(np.stack([optima[index].values for index in parents], axis=1))
        noise, mixtures = self._draw_noise(population), np.arange(size // 4, size)
        # Gumbel noise makes these draws by weight: the removed component tends to be small, and the split one large.
        removed = (generator.gumbel(size=(len(mixtures), k)) - population[0, mixtures] / 2).argmax(axis=1)
        keys = generator.gumbel(size=(len(mixtures), k)) + population[0, mixtures] / 2
        keys[np.arange(len(mixtures)), removed] = -np.inf
        split = keys.argmax(axis=1)
        population[0, mixtures, split] -= math.log(2)
        population[:, mixtures, removed] = population[:, mixtures, split] - noise[:, mixtures, split]
        population[:, mixtures, split] += noise[:, mixtures, split]
        population[:, : size // 8] += noise[:, : size // 8]
        population[:, size // 8 : size // 4] = self.draw_population(size // 4 - size // 8)
        return self._normalize(population)

    def _draw_noise(self, population: Floats) -> Floats:
        units = self.problem.compute_scales(population.reshape(len(population), -1))[0].reshape(population.shape)
        units[0] = 0
        low, high = map(math.log, _NOISE_RANGE)
        deviations: Floats = np.exp(self.generator.uniform(low, high, (population.shape[1], 1)))
        return np.asarray(self.generator.standard_normal(population.shape) * units * deviations)

    def _normalize(self, population: Floats) -> Floats:
        return self.problem.normalize(population.reshape(len(population), -1)).reshape(population.shape)
