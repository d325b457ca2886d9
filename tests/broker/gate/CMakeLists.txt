bulkhead_test(gate_test LINKS gate_rig)
