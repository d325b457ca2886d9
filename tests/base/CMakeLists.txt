bulkhead_test(base_test LINKS agentlink_cli)
