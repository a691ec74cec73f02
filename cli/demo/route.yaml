models:
  smollm2-360m: {base_url: "REPLAY_URL"}
  smollm2-1.7b: {base_url: "REPLAY_URL"}
routes:
  coder:
    policy: ladder
    steps:
      - {model: smollm2-360m, attempts: 2, retry: resample}
      - {model: smollm2-1.7b, attempts: 1}
  small-once: {policy: single, model: smollm2-360m}
  small-twice: {policy: resample, model: smollm2-360m, attempts: 2}
  large-once: {policy: single, model: smollm2-1.7b}
