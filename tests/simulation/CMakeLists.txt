file(GLOB world CONFIGURE_DEPENDS world/*.cc)
bulkhead_library(simulated_world SOURCES ${world} LINKS broker_core)
bulkhead_test(simulation_test LINKS simulated_world)
set_tests_properties(simulation_test PROPERTIES COST 100)  # The longest, so it starts first.
