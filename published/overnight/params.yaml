atari: {frame_skip: 4, max_frames: 108000, sticky: 0.25}
execution: {}
expert:
  adam_eps: 0.00015
  atoms: 51
  batch_size: 32
  emulators: 1
  evaluation_episodes: 30
  evaluation_epsilon: 0.001
  gamma: 0.99
  importance_start: 0.4
  max_gradient_norm: 10
  noise: 0.1
  per_seed: true
  priority_exponent: 0.5
  recipes:
    canonical: {lr: 6.25e-05, n_step: 3, network: nature, replay: 1000000, steps: 
        50000000, target_period: 8000, update_period: 4, warmup: 20000}
    data_efficient: {lr: 0.0001, n_step: 20, network: small, replay: 100000, 
        steps: 100000, target_period: 2000, update_period: 1, warmup: 1600}
    minatar: {lr: 0.001, n_step: 3, network: grid, replay: 100000, steps: 40000, 
        target_period: 500, update_period: 4, warmup: 1000}
    parallel: {emulators: 8, lr: 0.0007, n_step: 10, network: small, replay: 
        100000, steps: 32000, target_period: 400, update_period: 8, value_limit: 
        25, warmup: 1600}
  seed: 0
  value_limit: 10
gridworld: {maze_limit: 100, maze_noise: 0.05, maze_side: 16, maze_steps: 20000, 
    maze_walls: 0.2}
hypotheses: {}
learning: {adam_beta1: 0.9, adam_beta2: 0.999, batch_size: 32, classes: 10, 
    clip_rewards: true, divergence_loss: 100000000.0, double: false, gamma: 0.99,
  lambda: 0, lambda_form: v, layer_norm: false, loss: squared, lr: 0.0001, 
    mc_tail: 0.01, momentum: 0.9, n_step: 1, objective: q_learning, optimizer: 
    adam, optimizer_eps: 1e-08, penalty: 0, precision: float32, reset_period: 0, 
    rmsprop_decay: 0.99, tau: 1, weight_decay: 0.0001}
online: {epsilon_final: 0.05, evaluate_untrained: false, updates_per_step: 1, 
    withhold: 0, withhold_by: ram}
own_games: {}
probes: {baseline_samples: 4, capacity_steps: 200, delta: true, delta_states: 1, 
    distance_period: 0, distance_samples: 2048, dormant_threshold: 0.025, 
    far_stride: 0, feature_states: 2048, fixed_states: 512, gain_samples: 0, 
    gain_stride: 1, gradient_pairs: 0, held_out_probes: 10, interference_samples: 
    128, lasting_lag: 30, lyle_threshold: 0.01, probe: '', single: true, 
    single_after: 100, srank_delta: 0.01, window: 30}
rollouts: {emulators: 1, epsilon: 0.05}
size: overnight
sizes:
  overnight:
    expert: {evaluation_episodes: 10, lr: 0.0007, recipe: data_efficient, steps: 
        50000, update_period: 4}
    games: [MsPacman, Asterix, Seaquest]
    rollouts: {held_out: 10000, steps: 56000}
    runs: {baseline_samples: 8, capacity_probes: 1, churn_period: 480, 
        dataset_steps: 0, delta_states: 0.25, distance_samples: 256, far_stride: 
        4, feature_probes: 10, gain_period: 20, gain_samples: 4, 
        gradient_centres: 64, held_out_probes: 5, interference_probes: 10, 
        network: small, phases: 10, snapshot_update: 4800, target_period: 480, 
        updates: 24000}
    seeds: [10, 11, 12, 13, 14]
    studies:
      evaluation:
      - distance_period: 120
        objective: [q_learning, sarsa]
        optimizer: [adam, rmsprop]
      rank:
      - delta: false
        gain_period: 0
        games: [Seaquest]
        objective: [q_learning, mc, sarsa]
        weight_decay: 0
      - delta: false
        gain_period: 0
        games: [Seaquest]
        target_period: 960
        updates: 48000
        weight_decay: 0
      supervised:
      - {distance_period: 120, objective: mc, optimizer: adam}
      - objective: [reg, td_star]
        optimizer: adam
      - {objective: reg, optimizer: rmsprop}
      td_lambda:
      - games: [MsPacman]
        gradient_pairs: 5000
        lambda: [0, 0.5, 0.8]
        objective: td_lambda
      twins:
      - objective: [q_learning, reg]
        shuffle_states: true
      - delta: false
        gain_period: 0
        games: [Seaquest]
        objective: [q_learning, mc]
        shuffle_states: true
        weight_decay: 0
studies: [supervised, evaluation, td_lambda, rank, twins]
theory: {kernel_ridge: 0.1, kernel_width: 2, linear_layers: 3, linear_lr: 0.2, 
    linear_scale: 0.3, linear_steps: 200, theory_gamma: 0.95, theory_iterations: 
    100}
