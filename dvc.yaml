# Experts, rollouts and each study are one stage each, which fans out into jobs. Their outputs
# persist: a stale stage keeps every job whose settings, code and inputs are unchanged.
# `${item}` becomes `--size … --study …`, the one form in which DVC quotes names for the shell.
# A size may extend another, so `check` writes what each stage reads of it to data/.checked/.
vars: ["stages/imports.yaml:watched"]
stages:
  imports:
    desc: Notice a change to what plug-ins import. It exists only while they import other code.
    matrix:
      of: ${watched}
    cmd: tdlens imports
    always_changed: true
    outs:
      - stages/imports.yaml: {cache: false, persist: true}

  check:
    desc: Validate params.yaml, and try out plug-ins, before any work starts.
    cmd: tdlens check
    deps:
      - params.yaml
      - data/imported
      - stages/imports.yaml
      - stages/plugins
      - stages/tdlens
    outs:
      - data/.checked: {cache: false, persist: true}

  experts:
    desc: Train a Rainbow expert for each game and seed.
    matrix:
      size: ["${size}"]
    cmd: tdlens stage experts ${item}
    params:
      - atari
      - own_games
      - expert
    deps:
      - data/.checked/${item.size}/experts.json
      - stages/imports.yaml
      - stages/plugins
      - stages/tdlens/envs
      - stages/tdlens/errors.py
      - stages/tdlens/expert
      - stages/tdlens/fanout/environment.py
      - stages/tdlens/fanout/worker.py
      - stages/tdlens/jobs.py
      - stages/tdlens/keys/vouched.json
      - stages/tdlens/learning
      - stages/tdlens/params
      - stages/tdlens/planning
      - stages/tdlens/plugins.py
      - stages/tdlens/seeding.py
      - stages/tdlens/settings.py
      - stages/tdlens/store
    outs:
      - data/${item.size}/experts: {persist: true}

  rollouts:
    desc: Record D*, the expert's play, and held-out episodes, for each game and seed.
    matrix:
      size: ["${size}"]
    cmd: tdlens stage rollouts ${item}
    params:
      - atari
      - own_games
      - expert
      - rollouts
    deps:
      - data/.checked/${item.size}/rollouts.json
      - data/${item.size}/experts
      - stages/imports.yaml
      - stages/plugins
      - stages/tdlens/envs
      - stages/tdlens/errors.py
      - stages/tdlens/expert
      - stages/tdlens/fanout/environment.py
      - stages/tdlens/fanout/worker.py
      - stages/tdlens/jobs.py
      - stages/tdlens/keys/vouched.json
      - stages/tdlens/learning
      - stages/tdlens/params
      - stages/tdlens/planning
      - stages/tdlens/plugins.py
      - stages/tdlens/rollouts
      - stages/tdlens/seeding.py
      - stages/tdlens/settings.py
      - stages/tdlens/store
    outs:
      - data/${item.size}/rollouts: {persist: true}

  runs:
    desc: Train and probe the runs of one study.
    matrix:
      size: ["${size}"]
      study: ${studies}
    cmd: tdlens stage runs ${item}
    params:
      - atari
      - own_games
      - rollouts
      - learning
      - probes
      - online
      - gridworld
      - theory
    deps:
      - data/.checked/${item.size}/runs/${item.study}.json
      - data/${item.size}/rollouts
      - data/imported
      - stages/imports.yaml
      - stages/plugins
      - stages/tdlens/envs
      - stages/tdlens/errors.py
      - stages/tdlens/fanout/environment.py
      - stages/tdlens/fanout/worker.py
      - stages/tdlens/jobs.py
      - stages/tdlens/keys/vouched.json
      - stages/tdlens/learning
      - stages/tdlens/papers/__init__.py
      - stages/tdlens/papers/theory
      - stages/tdlens/measures
      - stages/tdlens/migrations
      - stages/tdlens/params
      - stages/tdlens/planning
      - stages/tdlens/plugins.py
      - stages/tdlens/probes
      - stages/tdlens/runs
      - stages/tdlens/seeding.py
      - stages/tdlens/settings.py
      - stages/tdlens/store
    outs:
      - data/${item.size}/runs/${item.study}: {persist: true}
      - data/${item.size}/weights/${item.study}: {persist: true}

  report:
    desc: Judge the claims, and draw the figures and the page.
    matrix:
      size: ["${size}"]
    cmd: tdlens stage report ${item}
    params:
      - studies
      - atari
      - own_games
      - expert
      - rollouts
      - learning
      - probes
      - online
      - gridworld
      - theory
      - sizes.${item.size}
    deps:
      - data/.checked/${item.size}/report.json
      - data/.checked/hypotheses.json
      - data/${item.size}/experts
      - data/${item.size}/runs
      - stages/tdlens
    outs:
      - reports/${item.size}: {cache: false}
      - data/${item.size}/summary

metrics:
  - data/${size}/summary/metrics.json

plots:
  - data/${size}/summary/gain.csv: {x: offset, y: gain, title: TD gain by offset}
  - data/${size}/summary/srank.csv: {x: update, y: srank, title: srank of the features}
  - data/${size}/summary/gain_by_arm.csv:
      {x: offset, y: gain, title: TD gain of each arm, template: "data/${size}/summary/by_arm.json"}
  - data/${size}/summary/srank_by_arm.csv:
      {x: update, y: srank, title: srank of each arm, template: "data/${size}/summary/by_arm.json"}
