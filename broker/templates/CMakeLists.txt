bulkhead_library(broker_templates
  LINKS broker_sandbox
  PRIVATE_LINKS agentlink_manifest broker_egress broker_imports broker_tools)
