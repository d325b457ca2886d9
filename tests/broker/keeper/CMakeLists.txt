bulkhead_test(keeper_test LINKS broker_keeper)
