find_package(Iconv REQUIRED)
bulkhead_test(topologies_test LINKS bulkhead_topologies rapidcheck Iconv::Iconv)
