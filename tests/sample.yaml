  quick: # What the tests of mistakes edit, in place of the shipped size of this name.
    games: [MsPacman]
    seeds: [0, 1, 2]
    expert: {recipe: data_efficient, steps: 4000, emulators: 2, evaluation_episodes: 3}
    rollouts: {steps: 2000, held_out: 400}
    runs:
      network: small
      updates: 160 # offline
      target_period: 40
      gain_period: 40
      feature_states: 512
      churn_period: 50
      steps: 860
      warmup: 700
      buffer: 1000 # states
    studies:
      supervised:
        - {objective: mc, optimizer: [adam, rmsprop], distance_period: 80}
        - {objective: [reg, td_star], optimizer: [adam, rmsprop]}
      evaluation:
        - {objective: [q_learning, sarsa], optimizer: [adam, rmsprop], distance_period: 80}
      td_lambda:
        - {objective: td_lambda, lambda: [0, 0.5, 0.9], gradient_pairs: 300}
      memorisation:
        - {objective: random_labels, classes: [2, 50], dataset_steps: [500, 2000], gain_period: 0}
      control:
        - {source: online, optimizer: [adam, rmsprop]}
      withholding:
        - {source: online, withhold: [0, 0.5]}
      rank: # without L2
        - {weight_decay: 0, objective: [q_learning, mc]}
        - {source: theory}
      twins:
        - {shuffle_states: true, objective: [q_learning, reg]}
