bulkhead_library(gate_rig LINKS broker_gate)
