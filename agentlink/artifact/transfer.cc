#include "agentlink/artifact/transfer.h"

#include <fcntl.h>

#include <deque>

#include "agentlink/artifact/unpack.h"
#include "agentlink/artifact/walk.h"
#include "agentlink/channel/channel.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/text.h"
#include "protocol/artifacts/calls.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {
namespace {

using agentlink::Channel;
using wire::ArtifactKind;

// How often an upload is begun, when the broker keeps restarting under it.
constexpr int kAttempts = 50;

// Keeps several calls of one operation in flight, so that both ends have work.
// Destruction abandons the calls.
template <class Op>
class Pipeline {
 public:
  explicit Pipeline(Channel& channel) : channel_(channel) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    for (const agentlink::CallId call : calls_) channel_.Abandon(call);
  }

  bool empty() const { return calls_.empty(); }
  bool full() const { return calls_.size() >= kDepth; }

  Result<void> Start(const Op& op) {
    calls_.push_back(channel_.Start(op));
    return channel_.Flush();
  }

  // Waits for the answer to the oldest call.
  Result<typename Op::Answer> Finish() {
    BH_ASSIGN(const agentlink::Answered answered, channel_.Finish(calls_.front()));
    calls_.pop_front();
    return answered.As<typename Op::Answer>();
  }

 private:
  static constexpr size_t kDepth = 4;

  Channel& channel_;
  std::deque<agentlink::CallId> calls_;
};

// Cuts a stream into `put` calls.
class Sender {
 public:
  Sender(Channel& channel, ArtifactKind kind, uint64_t total)
      : pipeline_(channel), piece_{.kind = kind, .more = true, .total = total} {}

  uint64_t offset() const { return piece_.offset + piece_.data.data.size(); }
  // The broker has ended the upload, or cannot be reached.
  bool refused() const { return refused_; }
  bool begun() const { return begun_; }  // It accepted the first piece.

  ByteSink sink() {
    return [this](std::string_view bytes) { return Write(bytes); };
  }

  Result<void> Write(std::string_view bytes) {
    std::string& data = piece_.data.data;
    while (!bytes.empty()) {
      if (data.size() == wire::kArtifactPiece) BH_TRY(Send());
      const std::string_view part = bytes.substr(0, wire::kArtifactPiece - data.size());
      data += part;
      bytes.remove_prefix(part.size());
    }
    return {};
  }

  Result<void> Skip(uint64_t length) {
    if (!piece_.data.data.empty()) BH_TRY(Send());
    piece_.offset += length;
    return {};
  }

  // Sends what has been written, and returns the answer to the last of it.
  Result<wire::Put::Answer> Drain() {
    BH_TRY(Send());
    while (true) {
      Result<wire::Put::Answer> answer = NextAnswer();
      if (!answer || pipeline_.empty()) return answer;
    }
  }

  Result<wire::Put::Answer> Finish() {
    piece_.more = false;
    return Drain();
  }

 private:
  Result<void> Send() {
    if (pipeline_.full()) BH_TRY(NextAnswer());
    Result<void> started = pipeline_.Start(piece_);
    refused_ = !started;
    piece_.offset = offset();
    piece_.data.data.clear();
    return started;
  }

  Result<wire::Put::Answer> NextAnswer() {
    Result<wire::Put::Answer> answer = pipeline_.Finish();
    refused_ = !answer;
    begun_ = begun_ || answer.ok();
    return answer;
  }

  Pipeline<wire::Put> pipeline_;
  wire::Put piece_;
  bool refused_ = false;
  bool begun_ = false;
};

// `write` gives the whole stream to a sender, anew for each attempt.
Result<wire::Attachment> Upload(Channel& channel, ArtifactKind kind, uint64_t total,
                                const std::function<Result<void>(Sender&)>& write) {
  const BulkWork bulk;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Sender sender(channel, kind, total);
    const Result<void> written = write(sender);
    const Result<wire::Put::Answer> answer = written ? sender.Finish() : written.error();
    if (answer) {
      return wire::Attachment{
          .ref = answer->ref.value_or(""), .size = answer->size.value_or(0), .kind = kind};
    }
    if (!sender.refused()) BH_TRY(channel.Call(wire::PutAbort{}));
    const bool forgotten = sender.begun() && answer.error().code == Code::kNotFound;
    if (!forgotten) return answer.error();
  }
  return Fail(Code::kUnavailable, "the connection to the broker broke {} times during one upload",
              kAttempts);
}

// The artifact, if the caller is granted a sound copy of it already.
std::optional<wire::Attachment> Granted(Channel& channel, const Digest& digest) {
  const Result<wire::Verify::Answer> answer = channel.Call(wire::Verify{.ref = digest.ref()});
  if (!answer) return std::nullopt;
  return wire::Attachment{.ref = digest.ref(), .size = answer->size, .kind = answer->kind};
}

// Hashing first would read every file twice, so that is left for when the session has no room
// for another copy.
Result<wire::Attachment> PutContent(Channel& channel, uint64_t size,
                                    const std::function<Result<void>(const ByteSink&)>& read) {
  Result<wire::Attachment> stored = Upload(channel, ArtifactKind::kFile, size,
                                           [&](Sender& sender) { return read(sender.sink()); });
  if (stored || stored.error().code != Code::kTooLarge) return stored;
  Sha256 hash;
  BH_TRY(read(hash.sink()));
  if (auto granted = Granted(channel, hash.Finish())) return *granted;
  return stored;
}

Error Changed(std::string_view shown) {
  return Fail(Code::kFailed, "{} changed while it was being stored; try again", Printable(shown));
}

// Sends the files of a manifest, but for those in `have`.
Result<void> SendFiles(Sender& sender, int folder, const std::string& prefix,
                       std::string_view manifest, std::span<const wire::StreamRange> have) {
  const ByteSink sink = sender.sink();
  for (ManifestReader reader; !reader.ended();) {
    BH_ASSIGN(const std::optional<ManifestEntry> entry, reader.Next(manifest));
    if (!entry || entry->size == 0) continue;
    while (!have.empty() && have[0].offset + have[0].length <= sender.offset()) {
      have = have.subspan(1);
    }
    if (!have.empty() && have[0].offset <= sender.offset()) {
      BH_TRY(sender.Skip(entry->size));
      continue;
    }
    const std::string shown = prefix + entry->path;
    BH_ASSIGN(const Fd file, OpenFileAt(folder, entry->path.c_str(), shown));
    BH_ASSIGN(const uint64_t count, ReadInto(sink, file.get(), shown, entry->size));
    if (count != entry->size) return Changed(shown);
  }
  return {};
}

Result<wire::Attachment> SendTree(Channel& channel, int folder, const fs::path& path,
                                  const std::string& manifest) {
  if (auto granted = Granted(channel, TreeDigest(Sha256::Of(manifest)))) return *granted;
  BH_ASSIGN(const uint64_t total, StreamLength(manifest));
  return Upload(channel, ArtifactKind::kTree, total, [&](Sender& sender) -> Result<void> {
    BH_TRY(sender.Write(manifest));
    wire::Put::Answer answer;
    if (total > wire::kArtifactPiece) {
      BH_ASSIGN(answer, sender.Drain());
    }
    return SendFiles(sender, folder, path / "", manifest,
                     answer.have.value_or(std::vector<wire::StreamRange>()));
  });
}

Result<wire::Attachment> PutTree(Channel& channel, int folder, const fs::path& path,
                                 const PutOptions& options) {
  std::optional<DigestCache> cache = DigestCache::For(path);
  BH_ASSIGN(const std::string manifest, Walk(folder, path, options, cache ? &*cache : nullptr));
  Result<wire::Attachment> stored = SendTree(channel, folder, path, manifest);
  if (stored && cache) cache->Save();  // Only now, since a file may have been read in mid-write.
  return stored;
}

Result<wire::Attachment> Named(std::string name, Result<wire::Attachment> stored) {
  if (stored) stored->name = std::move(name);
  return stored;
}

// Fit for the wire, whose strings are UTF-8.
std::string BaseName(fs::path path) {
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename() == "." || path.filename() == "..") {
    std::error_code ignored;
    path = fs::canonical(path, ignored);
  }
  std::string name = path.has_filename() ? path.filename() : "root";
  if (!IsUtf8(name)) {
    for (char& byte : name) byte = static_cast<uint8_t>(byte) < 0x80 ? byte : '_';
  }
  return name;
}

Error NotStorable(std::string_view shown, mode_t mode) {
  return Fail(Code::kInvalid, "{} is {}; copy its content to a file, and attach that",
              Printable(shown), DescribeType(mode));
}

// A `get` depends on no earlier one, so the channel's resending is all that a restart takes.
Result<void> Fetch(Channel& channel, const wire::Attachment& attachment, const fs::path& dest,
                   StagingFolder::OnSymlink on_symlink, GetOptions options) {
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

Result<wire::Attachment> Put(Channel& channel, const fs::path& path, const PutOptions& options) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    return Error{Code::kInvalid, Cannot("read", path.native()).message};
  }
  // Before it is opened, which alone can make a device act.
  if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
    return NotStorable(path.native(), status.st_mode);
  }
  const Fd opened(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!opened) return Cannot("open", path.native());
  if (S_ISREG(status.st_mode)) return PutFile(channel, BaseName(path), opened.get());
  return Named(BaseName(path), PutTree(channel, opened.get(), path, options));
}

Result<wire::Attachment> PutBytes(Channel& channel, std::string name, std::string_view bytes) {
  BH_TRY(CheckName(name));
  return Named(std::move(name), PutContent(channel, bytes.size(),
                                           [&](const ByteSink& sink) { return sink(bytes); }));
}

Result<wire::Attachment> PutFile(Channel& channel, std::string name, int fd) {
  BH_TRY(CheckName(name));
  struct stat status {};
  if (fstat(fd, &status) != 0) return Cannot("read", name);
  if (!S_ISREG(status.st_mode)) return NotStorable(name, status.st_mode);
  const auto read = [&](const ByteSink& sink) -> Result<void> {
    BH_TRY(ReadInto(sink, fd, name));
    return {};
  };
  BH_ASSIGN(wire::Attachment stored, PutContent(channel, status.st_size, read));
  stored.executable = (status.st_mode & S_IXUSR) != 0;
  return Named(std::move(name), std::move(stored));
}

Result<void> Get(Channel& channel, const wire::Attachment& attachment, const fs::path& dest,
                 const GetOptions& options) {
  return Fetch(channel, attachment, dest, StagingFolder::OnSymlink::kRefuse, options);
}

Result<void> Get(Channel& channel, std::string_view ref, const fs::path& dest,
                 const GetOptions& options) {
  return Get(channel, wire::Attachment{.ref = std::string(ref)}, dest, options);
}

Result<void> GetInto(Channel& channel, const wire::Attachment& attachment, const fs::path& folder,
                     const GetOptions& options) {
  BH_TRY(CheckName(attachment.name));
  return Fetch(channel, attachment, folder / attachment.name, StagingFolder::OnSymlink::kReplace,
               options);
}

}  // namespace bulkhead::artifact
