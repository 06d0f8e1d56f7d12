"""The E step and the M step of a Gaussian mixture, as the EM driver calls them."""

from dataclasses import dataclass

from .._stats.expectation import ExpectationPass
from .._stats.gaussians import Gaussians
from .._stats.moments import Moments
from ._em import EMRun, Iteration
from ._extrapolation import extrapolate_parameters
from ._floor_probe import FloorProbe
from ._m_step import MStep
from ._parameters import MixtureParameters


@dataclass(frozen=True, slots=True)
class EMProblem:
    """The `ComponentModel` of one run on one data set."""

    expectation: ExpectationPass
    maximization: MStep
    objective_divisor: float
    probe: FloorProbe | None  # if the regularizer is a deferred floor

    def e_step(self, gaussians: Gaussians) -> tuple[Moments, float]:
        """Return the moments of the responsibilities, and the total log-likelihood."""
        return self.expectation.run(gaussians, self.maximization.regularizer.min_variance)

    def m_step(self, moments: Moments, previous: Gaussians) -> MixtureParameters:
        parameters = self.maximization.estimate_parameters(moments, previous)
        if self.probe is not None and self.probe.review_m_step(moments):
            return self.maximization.estimate_parameters(moments, previous)
        return parameters

    def run_iteration(self, before: MixtureParameters) -> Iteration[MixtureParameters]:
        moments, log_likelihood = self.e_step(before.gaussians)
        after = self.m_step(moments, before.gaussians)
        objective = self.maximization.compute_objective(log_likelihood, before.gaussians, after)
        return Iteration(objective / self.objective_divisor, before, after)

    def extrapolate(
        self, first: MixtureParameters, second: MixtureParameters, third: MixtureParameters, max_step_length: float
    ) -> tuple[float, Gaussians | None]:
        n_threads = self.expectation.count_threads(third.gaussians.precisions_cholesky.size)
        return extrapolate_parameters(first.gaussians, second.gaussians, third.gaussians, max_step_length, n_threads)

    def stabilize(self, extrapolated: Gaussians) -> MixtureParameters:
        return self.m_step(self.e_step(extrapolated)[0], extrapolated)


type GaussianRun = EMRun[EMProblem, MixtureParameters]
