bulkhead_test(cli_test LINKS frontends_cli nlohmann_json::nlohmann_json)
