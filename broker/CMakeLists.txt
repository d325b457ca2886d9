# The event loop. Asio is compiled once, here.
bulkhead_library(broker_loop SOURCES asio.cc loop.cc LINKS Boost::headers Threads::Threads)
target_compile_definitions(broker_loop PUBLIC BOOST_ASIO_SEPARATE_COMPILATION)

add_subdirectory(home)
add_subdirectory(core)
add_subdirectory(gate)
add_subdirectory(sandbox)
add_subdirectory(artifacts)
add_subdirectory(host)
add_subdirectory(control)
add_subdirectory(client)
add_subdirectory(cli)
