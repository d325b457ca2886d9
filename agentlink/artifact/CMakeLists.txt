# What the broker shares with its clients.
bulkhead_library(agentlink_manifest SOURCES manifest.cc parallel.cc ref.cc
  LINKS agentlink_wire PRIVATE_LINKS ${CRYPTO_STATIC_LIBRARY})

bulkhead_library(agentlink_artifact
  SOURCES digest_cache.cc files.cc get.cc ignore.cc put.cc stage.cc symlink_check.cc unpack.cc
    walk.cc
  LINKS agentlink_manifest agentlink_channel)
