x-azure: &azure
  api_version: 2024-10-21
  api_key: os.environ/AZURE_API_KEY
  rpm: 300

model_list:
  - model_name: gpt
    litellm_params:
      <<: *azure
      model: azure/gpt-eu
      api_base: https://eu.example.invalid
    model_info: {base_model: azure/gpt-4o}
  - model_name: gpt
    litellm_params:
      <<: *azure
      model: azure/gpt-us
      api_base: https://us.example.invalid
      rpm: 100
    model_info: {base_model: azure/gpt-4o}
  - model_name: claude
    litellm_params:
      model: bedrock/anthropic.claude-sonnet
      litellm_credential_name: aws
      stream_timeout: 30
      ssl_verify: no
  - model_name: qwen
    litellm_params:
      model: hosted_vllm/Qwen/Qwen3-32B
      api_base: http://127.0.0.1:8000/v1
      api_key: sk-written-in-the-file
      input_cost_per_token: 1e-7
      output_cost_per_token: 0.0000003
      max_parallel_requests: 8
      timeout: 45
      temperature: 0.2
      extra_body: {chat_template_kwargs: {enable_thinking: false}}
    model_info: {max_input_tokens: 32768, access_groups: [all]}
  - model_name: "openai/*"
    litellm_params: {model: "openai/*"}

credential_list:
  - credential_name: aws
    credential_values:
      aws_region_name: eu-west-1
      aws_secret_access_key: os.environ/AWS_SECRET

router_settings:
  routing_strategy: least-busy
  fallbacks: [{qwen: [gpt, gone]}, {gpt: [claude]}]
  model_group_alias: {coder: qwen}
litellm_settings:
  request_timeout: 600
  success_callback: [langfuse]
general_settings:
  master_key: sk-the-master-key
