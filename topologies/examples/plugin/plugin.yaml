# The shouter runs wherever bwrap_box.py puts it, and neither agent can tell.
#   bulkhead run plugin.yaml
lead: greeter
agents:
  greeter:
    run: agentlink ask shouter "hello from a plugin"
  shouter:
    run: agentlink serve -- tr a-z A-Z
    sandbox: {plugin: ./bwrap_box.py}
links:
  - greeter -> shouter
