#pragma once

// The operations that move artifacts. Each travels as one stream of bytes: a file's content, or a
// tree's manifest followed by the contents of its files in that order.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/units.h"
#include "protocol/wire/calls.h"

namespace bulkhead::wire {

// The most that one `get` returns.
inline constexpr uint64_t kArtifactPiece = kMiB;

// A part of an artifact's stream.
struct StreamRange {
  uint64_t offset = 0;
  uint64_t length = 0;

  bool operator==(const StreamRange&) const = default;
  BH_FIELDS(offset, length)
};

// Stores a whole stream, or one piece of it, and with the last piece grants it to the caller. A
// piece that fails ends its upload. An upload belongs to its connection: after a reconnection the
// next piece fails with kNotFound, and the caller starts again.
struct Put {
  static constexpr Operation kOp{"put", CalledBy::kAgents};
  struct Answer {
    std::optional<std::string> ref;  // These three answer the last piece.
    std::optional<uint64_t> size;
    std::optional<ArtifactKind> kind;
    // For the piece that ends a manifest: content that the caller is granted, and may jump over.
    std::optional<std::vector<StreamRange>> have;

    BH_FIELDS(ref, size, kind, have)
  };

  Bytes data;
  ArtifactKind kind = ArtifactKind::kFile;  // The first piece's counts.
  uint64_t upload = 0;                      // Tells a connection's uploads apart.
  uint64_t offset = 0;                      // 0 starts an upload.
  bool more = false;                        // This is not the last piece.
  std::optional<uint64_t> total;  // How long the stream will be, to be refused early if too long.

  BH_FIELDS(data, kind, upload, offset, more, total)
};

// Drops an unfinished upload, if there is one.
struct PutAbort {
  static constexpr Operation kOp{"put_abort", CalledBy::kAgents};
  using Answer = Empty;

  uint64_t upload = 0;

  BH_FIELDS(upload)
};

// Reads a piece of a granted artifact's stream. It is shorter than asked only at the end.
struct Get {
  static constexpr Operation kOp{"get", CalledBy::kAgents};
  struct Answer {
    ArtifactKind kind = ArtifactKind::kFile;
    uint64_t total = 0;  // The length of the stream.
    Bytes data;
    // With a tree's first piece: the caller is in a sandbox, where any symlink is harmless.
    std::optional<bool> sandboxed;

    BH_FIELDS(kind, total, data, sandboxed)
  };

  std::string ref;
  uint64_t offset = 0;
  uint64_t length = kArtifactPiece;

  BH_FIELDS(ref, offset, length)
};

// Succeeds when the caller is granted the artifact and the stored copy is sound, so that there is
// no need to put it.
struct Verify {
  static constexpr Operation kOp{"verify", CalledBy::kAgents};
  struct Answer {
    ArtifactKind kind = ArtifactKind::kFile;
    uint64_t size = 0;

    BH_FIELDS(kind, size)
  };

  std::string ref;

  BH_FIELDS(ref)
};

using ArtifactCall = std::variant<Put, PutAbort, Get, Verify>;

}  // namespace bulkhead::wire
