_target_: hydra_plugins.nstorm_sweeper.GridSweeper
params: null # overrides for every grid, as in Hydra's basic sweeper
grids: [] # further overrides; the sweep is the union of these grids
split_seeds: null # one job for each seed; null: on SLURM only
trials: null # search the interval, range and choice overrides with this many trials
trials_per_batch: 8 # trials that are proposed together, and can run in parallel
