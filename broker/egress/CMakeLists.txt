bulkhead_library(broker_egress
  LINKS broker_loop bulkhead_topologies protocol_artifacts
  PRIVATE_LINKS OpenSSL::SSL ZLIB::ZLIB)
# Beast 1.74 asserts too much about a last chunk that arrives in pieces, and an agent chooses those.
# The file is compiled apart so that the definition comes first.
set_source_files_properties(http.cc PROPERTIES
  COMPILE_DEFINITIONS BOOST_DISABLE_ASSERTS
  SKIP_UNITY_BUILD_INCLUSION ON)
