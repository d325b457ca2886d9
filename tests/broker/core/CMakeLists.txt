bulkhead_test(core_test LINKS broker_core nlohmann_json::nlohmann_json)
