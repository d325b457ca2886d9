# Apart, since an agent's installed library writes no JSON.
bulkhead_library(protocol_json
  SOURCES json.cc
  LINKS protocol_wire
  PRIVATE_LINKS nlohmann_json::nlohmann_json)
bulkhead_library(protocol_wire LINKS bulkhead_base)
target_compile_definitions(protocol_wire PRIVATE MSGPACK_NO_BOOST)
