# For how many rounds does feedback go on paying? Run it on a Python task set, and on HumanEval-X's Java one.
#   BASE_URL=http://127.0.0.1:8080/v1 MODEL=name passgate eval TASKS --config studies/ten-rounds.yaml \
#     --temperature 0 --max-tokens 1024
models:
  model:
    base_url: ${BASE_URL}
    model: ${MODEL}
routes:
  feedback: {policy: repair, model: model, attempts: 10, history: last}  # ten whole rounds overflow a small context
database: sqlite:///ten-rounds.db
