bulkhead_test(core_test LINKS broker_core)
