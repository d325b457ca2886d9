#pragma once

// Tar archives, plain or compressed with gzip, bzip2, xz or zstd. Each function reads `file` from
// its start.

#include "base/result.h"
#include "broker/sandboxes/imports/job.h"
#include "broker/sandboxes/imports/root_writer.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::imports {

// Unpacks an archive. Devices, FIFOs, owners and extended attributes are left out.
Result<void> UnpackTar(int file, RootWriter& tree, ImportMeter& meter);

// Unpacks a layer of an image, whose whiteouts remove what earlier layers left.
Result<void> UnpackLayer(int file, RootWriter& tree, ImportMeter& meter);

Result<artifact::Digest> DigestUncompressed(int file, ImportMeter& meter);

}  // namespace bulkhead::imports
