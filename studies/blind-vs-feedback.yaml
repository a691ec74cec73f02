# Does showing a model its failure beat asking again? Both arms have the same number of attempts and tokens.
#   BASE_URL=http://127.0.0.1:8080/v1 MODEL=name passgate eval TASKS --config studies/blind-vs-feedback.yaml \
#     --share-first --temperature 0 --max-tokens 512
models:
  model:
    base_url: ${BASE_URL}
    model: ${MODEL}
routes:
  blind: {policy: resample, model: model, attempts: 3, limits: {tokens: 8000}}
  feedback: {policy: repair, model: model, attempts: 3, limits: {tokens: 8000}}
database: sqlite:///blind-vs-feedback.db
