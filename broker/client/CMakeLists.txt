# Starting and reaching the broker, which the commands need too.
bulkhead_library(bulkhead_client
  SOURCES bounded_log.cc control.cc inputs.cc keeper.cc launcher.cc spawn.cc
  LINKS agentlink_zmq broker_catalog broker_home broker_secrets broker_tools)
bulkhead_library(bulkhead_team
  SOURCES event_stream.cc team.cc team_exec.cc
  LINKS agentlink_client bulkhead_client)
