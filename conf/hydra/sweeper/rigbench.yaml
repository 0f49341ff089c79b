_target_: hydra_plugins.rigbench_sweeper.RigbenchSweeper
params: null
