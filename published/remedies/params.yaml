size: remedies
studies: [remedies]
execution: {}
atari: {sticky: 0.25, frame_skip: 4, max_frames: 108000}
expert:
  seed: 0
  per_seed: true
  gamma: 0.99
  emulators: 1
  batch_size: 32
  atoms: 51
  value_limit: auto
  noise: 0.1
  priority_exponent: 0.5
  importance_start: 0.4
  max_gradient_norm: 10
  adam_eps: 0.00015
  evaluation_episodes: 30
  evaluation_epsilon: 0.001
  recipes:
    data_efficient: {network: small, n_step: 20, lr: 0.0001, update_period: 1, 
        target_period: 2000, warmup: 1600, replay: 100000, steps: 100000}
    canonical: {network: nature, n_step: 3, lr: 6.25e-05, update_period: 4, 
        target_period: 8000, warmup: 20000, replay: 1000000, steps: 50000000}
    minatar: {network: grid, n_step: 3, lr: 0.001, update_period: 4, 
        target_period: 500, warmup: 1000, replay: 100000, steps: 40000}
rollouts: {epsilon: 0.05, emulators: 1}
learning: {objective: q_learning, optimizer: adam, lr: 0.0001, weight_decay: 
    0.0001, gamma: 0.99, batch_size: 32, loss: squared, clip_rewards: auto, tau: 
    1.0, double: false, n_step: 1, lambda: 0.0, lambda_form: v, classes: 10, 
    mc_tail: 0.01, adam_beta1: 0.9, adam_beta2: 0.999, rmsprop_decay: 0.99, 
    optimizer_eps: 1e-08, momentum: 0.9, penalty: 0.0, layer_norm: false, 
    reset_period: 0, intervention: '', intervention_period: 0, redo_threshold: 
    0.1, shrink_alpha: 0.8, head_layers: 1, divergence_loss: 100000000.0, 
    precision: float32}
probes: {gain_samples: 0, gain_stride: 1, far_stride: 0, window: 30, single: 
    true, single_stride: 1, single_after: 100, baseline_samples: 4, lasting_lag: 
    30, delta: true, delta_states: 1.0, distance_period: 0, distance_samples: 
    2048, gradient_pairs: 0, feature_states: 2048, srank_delta: 0.01, 
    lyle_threshold: 0.01, dormant_threshold: 0.025, interference_samples: 128, 
    capacity_steps: 200, fixed_states: 512, held_out_probes: 10, probe: ''}
online: {epsilon_final: 0.05, updates_per_step: 1.0, withhold: 0.0, withhold_by: 
    ram, evaluate_untrained: true}
gridworld: {maze_side: 16, maze_walls: 0.2, maze_noise: 0.05, maze_limit: 100, 
    maze_steps: 20000}
theory: {theory_gamma: 0.95, theory_iterations: 100, kernel_width: 2.0, 
    kernel_ridge: 0.1, linear_layers: 3, linear_scale: 0.3, linear_lr: 0.2, 
    linear_steps: 200}
own_games:
  CartPole: {environment: CartPole-v1, max_steps: 500}
  Acrobot: {environment: Acrobot-v1, max_steps: 500}
sizes:
  remedies:
    games: [CartPole, Acrobot]
    seeds: [50, 51, 52, 53, 54, 55, 56, 57, 58, 59]
    rollouts: {}
    runs: {network: mlp, lr: 0.001, weight_decay: 0, target_period: 200, 
        gain_period: 0, delta: false, feature_probes: 25, updates_per_step: 4, 
        updates: 3000, steps: 12100, warmup: 2100, buffer: 20000, epsilon_steps: 
        2000, evaluations: 5, evaluation_episodes: 10}
    studies:
      remedies:
      - {source: online, label: baseline}
      - source: online
        label: [ReDo, shrink and perturb, head resets]
        intervention: [redo, shrink_perturb, reset_head]
        intervention_period: 4100
      - {source: online, label: LayerNorm, layer_norm: true}
      - {source: online, label: penalty, penalty: 0.001}
hypotheses:
  X10_redo_rank:
    arms: [ReDo, baseline]
    measure: srank_mean
    expect: higher
  X10_redo_score:
    arms: [ReDo, baseline]
    measure: score_mean
    expect: higher
  X10_shrink_rank:
    arms: [shrink and perturb, baseline]
    measure: srank_mean
    expect: higher
  X10_shrink_score:
    arms: [shrink and perturb, baseline]
    measure: score_mean
    expect: higher
  X10_head_rank:
    arms: [head resets, baseline]
    measure: srank_mean
    expect: higher
  X10_head_score:
    arms: [head resets, baseline]
    measure: score_mean
    expect: higher
  X10_layer_norm_rank:
    arms: [LayerNorm, baseline]
    measure: srank_mean
    expect: higher
  X10_layer_norm_score:
    arms: [LayerNorm, baseline]
    measure: score_mean
    expect: higher
  X10_penalty_rank:
    arms: [penalty, baseline]
    measure: srank_mean
    expect: higher
  X10_penalty_score:
    arms: [penalty, baseline]
    measure: score_mean
    expect: higher
