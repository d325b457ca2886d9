bulkhead_library(broker_host
  LINKS broker_core broker_gate broker_sandbox broker_artifacts broker_home broker_egress
        broker_boxes broker_limits broker_secrets broker_templates
  PRIVATE_LINKS broker_imports spdlog::spdlog)
