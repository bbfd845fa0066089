import literal
import pytest
import torch
from stepping import advance_job
from support import SINGLE_LOOP, assert_close, make_job, run_steps
from torch.utils._python_dispatch import TorchDispatchMode

import nstorm
from nstorm.library.method import resolve_method
from nstorm.problem import Problem, Traits

VARIANTS = [
    *(f"method={name}" for name in SINGLE_LOOP),
    *(f"method=ada_nstorm method.generator={name}" for name in ("amsgrad", "adabelief")),
    "method=ada_nstorm method.generator=adabound method.lower_bound=0.05 method.upper_bound=0.3",
    "method=pdsca method.generator=adam method.v_weight=0.3",
    "method=nstorm method.beta=0.9 method.alpha=0.4 method.schedule=step",
    "method=nstorm method.c1=0.5 method.c2=30 method.schedule=cosine method.jacobian_radius=1",
]
PROBLEMS = [
    "task=pl",
    "task=portfolio dataset=synthetic task.periods=3",
    "~tuned task=policy_evaluation task.states=9 task.features=4 task.penalty=0.1",
]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_step_matches_reference_implementation(problem, variant):
    if "adabelief" in variant and problem != "task=pl":
        with pytest.raises(nstorm.InputError, match="always zero"):
            make_job(f"{problem} {variant}")
        return
    job = make_job(f"{problem} {variant}")
    trial, state = advance_job(job, 50)
    expected_x, expected_y = literal.run_single_loop(trial, job.method, 50)
    assert_close(state.x[0], expected_x, 1e-8)
    assert_close(state.y[0], expected_y, 1e-8)
    assert not torch.equal(expected_x, trial.start()[0][0])


def test_ascgd_matches_reference_implementation_at_the_cost_of_scgd():
    job = make_job("task=mean_variance method=ascgd")
    trial, state = advance_job(job, 50)
    assert_close(state.x[0], literal.run_ascgd(trial, job.method, 50))
    _, scgd_state = advance_job(job, 50, method=resolve_method("scgd"))
    assert (state.samples, state.queries) == (scgd_state.samples, scgd_state.queries)


@pytest.mark.parametrize(("name", "is_exact"), [("ascgd", True), ("nstorm", True), ("scgd", False)])
def test_estimate_of_noiseless_affine_g_lags_only_for_moving_average(name, is_exact):
    problem = nstorm.Compositional(
        lambda x, xi: 2 * x - 1, lambda u, y, zeta: u.square().sum(), torch.zeros(2).double()
    )
    method = resolve_method(name)
    state = method.start(problem)
    for _ in range(10):
        x = state.x
        state = method.step(problem, state, 10)
    assert torch.allclose(state.memory["u"], 2 * x - 1, rtol=0, atol=1e-12) == is_exact


def test_erratum_1_dual_update_is_an_ascent_step():
    job = make_job("~tuned task=toy task.sigma=0 method=ada_nstorm method.gamma=0.02 method.lam=1")
    trial, state = advance_job(job, 200)
    assert trial.evaluate(state)[0]["gap"] < 1e-3
    x, y = literal.run_single_loop(trial, job.method, 200, errata=[1])
    assert (y - 4 * x).abs() > 10


def test_erratum_2_projection_uses_adaptive_metric():
    target = torch.tensor([0.9, 0.6, -0.2]).double()
    weights = torch.tensor([1, 30, 1]).double()

    class EuclideanSimplex(nstorm.Simplex):
        def project(self, point, metric=None):
            return super().project(point)

    def compute_distance_to_optimum(constraint):
        problem = nstorm.Compositional(
            lambda x, _: x - target, lambda u, *_: weights @ u**2, target * 0, x_set=constraint
        )
        x = nstorm.solve(problem, "ada_nstorm", steps=400, gamma=0.1, tau=0.9).x
        return (x - nstorm.Simplex().project(target, weights)).norm()

    assert compute_distance_to_optimum(nstorm.Simplex()) < 1e-6
    assert compute_distance_to_optimum(EuclideanSimplex()) > 0.05


def test_erratum_3_adabound_clamps_dual_moment():
    job = make_job("task=pl method=ada_nstorm method.generator=adabound method.upper_bound=0.5")
    trial, state = advance_job(job, 50)
    _, expected_y = literal.run_single_loop(trial, job.method, 50)
    _, printed_y = literal.run_single_loop(trial, job.method, 50, errata=[3])
    assert_close(state.y[0], expected_y)
    assert (state.y[0] - printed_y).norm() > 1e-3
    assert 0 < job.method.diagnostics(state)["b_bound"] < 1


class MetaProblem(Problem):
    """Has the traits of ``task=auc`` on the meta device, where reading a value raises an error."""

    traits = Traits(dual=True, stochastic_outer=True, inner_is_step=True)
    y_set = nstorm.Box(low=0)
    point = torch.empty(1, 3, device="meta")

    def start(self):
        return self.point, self.point

    def draw_inner(self, t, decay):
        return None

    def inner(self, x, xi, role):
        return x, None

    def outer(self, u, y, zeta, role):
        return u, y


class OperationCounter(TorchDispatchMode):
    operation_count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operation_count += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("name", "max_operation_count"),
    [("scgda", 12), ("pdsca", 13), ("nstorm", 20), ("ada_nstorm", 34)],
)
def test_step_has_no_device_synchronisation_and_bounded_kernel_count(name, max_operation_count):
    problem = MetaProblem()
    method = resolve_method(name, {"keep_inner_step": True})
    state = method.step(problem, method.start(problem), 2)
    with OperationCounter() as counter:
        method.step(problem, state, 2)
    assert 0 < counter.operation_count <= max_operation_count


@pytest.mark.parametrize("keep_inner_step", [False, True])
def test_problem_receives_step_origin(keep_inner_step):
    origins = []
    problem = MetaProblem()
    problem.record_step_origin = origins.append
    method = resolve_method("nstorm", {"keep_inner_step": keep_inner_step})
    state = method.step(problem, method.start(problem), 2)
    next_state = method.step(problem, state, 2)
    assert origins[1] is (next_state.memory["u"] if keep_inner_step else state.x)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=toy method=csvrg", "finite sum"),
        ("task=portfolio task.periods=2 method=sc_scsg", "no dual"),
        ("task=pl method=ascgd", "no dual"),
        ("task=pl method=ce", "task=auc"),
        ("task=pl method.keep_inner_step=true", "keep_inner_step"),
        ("task=toy dataset=cifar10", "cannot use dataset=cifar10"),
        ("method.tau=1.5", "method.tau=1.5"),
        ("method.lower_bound=60", "lower_bound"),
        ("+method.gama=1", "did you mean gamma"),
        ("task.positives=128", "no negative"),
        ("seeds=[1,1]", "twice"),
        ("method._target_=os.system", "must be a subclass"),
    ],
)
def test_invalid_job_raises_input_error(overrides, message):
    with pytest.raises(nstorm.InputError, match=message):
        make_job(overrides)


def test_dense_jacobian_above_limit_raises_input_error():
    overrides = "task=policy_evaluation task.states=100 task.features=10000 seeds="
    with pytest.raises(nstorm.InputError, match="limit is 50,000,000"):
        run_steps(overrides + str(list(range(51))).replace(" ", ""), 0)
