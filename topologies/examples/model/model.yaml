# A writer drafts an answer and an editor improves it. Both call a model, and neither has its key.
#   OPENAI_API_KEY=... bulkhead run model.yaml 'What is a bulkhead?'
lead: writer
budget: {tokens: 100000}
params: {model: gpt-4o-mini}
defaults:
  files: [chat.py]
  env: {MODEL: {param: model}}
  message_timeout: 5m
  labels: [private]   # so `check` fails if a link lets the question reach any other service

agents:
  writer:
    run: agentlink serve --to editor -- python3 chat.py 'Answer the question.'
  editor:
    run: agentlink serve -- python3 chat.py 'Make this text shorter and clearer.'

services:
  model:
    url: https://api.openai.com/v1   # or any server with that chat API
    url_env: OPENAI_BASE_URL         # in the sandboxes, a local address
    key_env: OPENAI_API_KEY          # in the sandboxes, a placeholder
    headers: {authorization: {secret: OPENAI_API_KEY, prefix: "Bearer "}}
    labels: [trusted]                # it may see private data
    meter: openai                    # counts tokens, for the budget

links:
  - writer -> editor -> model
  - writer -> model
