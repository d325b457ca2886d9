# Asio is compiled once, here.
bulkhead_library(broker_loop LINKS bulkhead_base Boost::headers Threads::Threads)
target_compile_definitions(broker_loop PUBLIC BOOST_ASIO_SEPARATE_COMPILATION)
