bulkhead_test(web_test LINKS frontends_web)
