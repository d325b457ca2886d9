bulkhead_test(bench_test LINKS bulkhead_bench)
