# Two agents in two sandboxes. The link is all that lets one reach the other.
lead: greeter
agents:
  greeter:
    run: agentlink ask shouter "hello from $AGENTLINK_NAME"
  shouter:
    run: agentlink serve -- tr a-z A-Z

links:
  - greeter -> shouter
