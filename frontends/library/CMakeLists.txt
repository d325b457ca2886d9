bulkhead_library(frontends_team
  SOURCES event_stream.cc team.cc
  LINKS agentlink_client frontends_control sandboxes_catalog)
# Reaching the broker, which the commands need too.
bulkhead_library(frontends_control
  LINKS agentlink_channel broker_keeper broker_secrets agentlink_zmq)
