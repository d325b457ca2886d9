bulkhead_test(blobs_test LINKS storage_blobs)
