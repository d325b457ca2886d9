#include "agentlink/artifact/pipeline.h"
#include "agentlink/artifact/transfer.h"
#include "agentlink/artifact/unpack.h"
#include "base/parallel.h"
#include "protocol/artifacts/calls.h"

namespace bulkhead::artifact {
namespace {

// A `get` depends on no earlier one, so the channel's resending is all that a restart takes.
Result<void> Fetch(agentlink::Channel& channel, const wire::Attachment& attachment,
                   const std::filesystem::path& dest, StagingFolder::OnSymlink on_symlink,
                   GetOptions options) {
  const BulkWork bulk;
  BH_ASSIGN(const Digest digest, ParseRef(attachment.ref));
  BH_ASSIGN(wire::Get::Answer piece, channel.Call(wire::Get{.ref = attachment.ref}));
  BH_ASSIGN(const std::unique_ptr<StagingFolder> stage,
            StagingFolder::For(dest, piece.kind, on_symlink));
  options.unsafe_symlinks |= piece.sandboxed.value_or(false);
  ArtifactUnpacker unpacker(*stage, digest, piece.kind, piece.total, attachment.executable,
                            std::move(options));
  Pipeline<wire::Get> pipeline(channel);
  for (uint64_t asked = wire::kArtifactPiece;;) {
    for (; asked < piece.total && !pipeline.full(); asked += wire::kArtifactPiece) {
      BH_TRY(pipeline.Start({.ref = attachment.ref, .offset = asked}));
    }
    BH_TRY(unpacker.Write(piece.data.data));
    if (pipeline.empty()) return unpacker.Finish();
    BH_ASSIGN(piece, pipeline.Finish());
  }
}

}  // namespace

Result<void> Get(agentlink::Channel& channel, const wire::Attachment& attachment,
                 const std::filesystem::path& dest, const GetOptions& options) {
  return Fetch(channel, attachment, dest, StagingFolder::OnSymlink::kRefuse, options);
}

Result<void> Get(agentlink::Channel& channel, std::string_view ref,
                 const std::filesystem::path& dest, const GetOptions& options) {
  return Get(channel, wire::Attachment{.ref = std::string(ref)}, dest, options);
}

Result<void> GetInto(agentlink::Channel& channel, const wire::Attachment& attachment,
                     const std::filesystem::path& folder, const GetOptions& options) {
  BH_TRY(CheckName(attachment.name));
  return Fetch(channel, attachment, folder / attachment.name, StagingFolder::OnSymlink::kReplace,
               options);
}

}  // namespace bulkhead::artifact
