# Which model should take the tasks that the first one cannot solve? Add models, each with its price.
#   BASE_URL=http://127.0.0.1:8080/v1 MODEL=name FALLBACK_URL=… FALLBACK_A=name FALLBACK_B=name \
#     passgate eval TASKS --config studies/bake-off.yaml --bake-off a --bake-off b --temperature 0.8
models:
  model:
    base_url: ${BASE_URL}
    model: ${MODEL}
  a:
    base_url: ${FALLBACK_URL}
    model: ${FALLBACK_A}
    # api_key: ${FALLBACK_KEY}
    # price: {input: 3.0, output: 15.0}
    timeout: 300
  b:
    base_url: ${FALLBACK_URL}
    model: ${FALLBACK_B}
    timeout: 300
routes:
  blind: {policy: resample, model: model, attempts: 3}
database: sqlite:///bake-off.db
