bulkhead_library(protocol_artifacts LINKS protocol_wire PRIVATE_LINKS ${CRYPTO_STATIC_LIBRARY})
