# Every single-loop method has all of these keys, so one sweep can cover several methods.
_target_: nstorm.methods.SingleLoop
estimator: storm # ema, extrapolation
gamma: 0.1 # γ, the step size of x
lam: 1.0 # λ, the step size of y
m: 50 # η = (m + t)^(-eta_power)
eta_power: 0.3333333333333333
beta_power: 0.6666666666666666 # β = min(1, c1 (m + t - 1)^(-beta_power)), and α likewise with c2
c1: 1.0
c2: 1.0
beta: null # a constant β, the weight of the new sample
alpha: null # a constant α
v_weight: 1.0 # the weight of the new Vᵀq in v
jacobian_radius: null # C_g; null uses the task's bound
generator: null # adam, amsgrad, adabelief, adabound
adaptive_dual: false # whether the generator also applies to B
tau: 0.99 # τ, the decay of the generator's second moment
rho: 1.0e-3 # ρ, added to the moment's square root
lower_bound: 0.0 # C_l of adabound
upper_bound: 50.0 # C_u of adabound
keep_inner_step: false # update from u instead of x; task=auc only
schedule: constant # step, cosine, linear
warmup: 0.0 # the fraction of steps over which step sizes rise from zero
