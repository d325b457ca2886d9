# A reviewer and a coder pass a git repository back and forth until its tests pass.
#   bulkhead run repair.yaml --attach project --out fixed
lead: reviewer
defaults:
  env: {PYTHONDONTWRITEBYTECODE: 1}
agents:
  reviewer:
    run: agentlink serve --cd -- sh "$PWD/reviewer.sh"
    files: [reviewer.sh]
  coder:
    run: agentlink serve --cd -- python3 "$PWD/coder.py"
    files: [coder.py]
    message_timeout: 5m

links:
  - reviewer -> coder
