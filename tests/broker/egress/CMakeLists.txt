bulkhead_test(broker_egress_test LINKS broker_egress ZLIB::ZLIB)
