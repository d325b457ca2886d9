#include "storage/blobs/blob.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <span>
#include <system_error>

#include "base/format.h"
#include "base/parallel.h"
#include "base/path.h"
#include "storage/blobs/checksum_avx2.h"

namespace bulkhead::storage {
namespace {

constexpr uint64_t kChecksumSize = sizeof(uint64_t);
constexpr uint64_t kStride = kBlobBlock + kChecksumSize;
// A blob of this many blocks is checked on two threads.
constexpr uint64_t kBlocksWorthSharing = 64;

// The block's number is the seed, so that a sound block in the wrong place is noticed too.
uint64_t Checksum(std::string_view block, uint64_t number) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return Xxh3WithAvx2(block.data(), block.size(), number);
#endif
  return XXH3_64bits_withSeed(block.data(), block.size(), number);
}

// Errors reach agents, who have no business knowing where the store is.
std::string NameInStore(const fs::path& path) {
  return path.parent_path().filename() / path.filename();
}

Error Damaged(const fs::path& path, std::string_view how) {
  return Fail(Code::kStorage,
              "the stored copy is damaged: {} {}; putting the same content again repairs it",
              NameInStore(path), how);
}

// Gathers blocks and their checksums, since the kernel takes one long write for much less than
// many that each end within a page.
class BlockBatch {
 public:
  explicit BlockBatch(int file) : file_(file) {}

  // `block` must last until the next Flush.
  bool Add(std::string_view block, uint64_t number) {
    if (count_ == kBlocks && !Flush()) return false;
    checksums_[count_] = htole64(Checksum(block, number));
    parts_[2 * count_] = {const_cast<char*>(block.data()), block.size()};
    parts_[2 * count_ + 1] = {&checksums_[count_], kChecksumSize};
    ++count_;
    return true;
  }

  bool Flush() {
    std::span<iovec> rest = std::span(parts_).first(2 * std::exchange(count_, 0));
    while (!rest.empty()) {
      const ssize_t count = writev(file_, rest.data(), static_cast<int>(rest.size()));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return false;
      size_t written = count;
      for (; !rest.empty() && written >= rest[0].iov_len; rest = rest.subspan(1)) {
        written -= rest[0].iov_len;
      }
      if (rest.empty()) break;
      rest[0] = {static_cast<char*>(rest[0].iov_base) + written, rest[0].iov_len - written};
    }
    return true;
  }

 private:
  static constexpr size_t kBlocks = 17;  // Enough for one piece of an upload, and a last block.

  int file_;
  size_t count_ = 0;
  std::array<uint64_t, kBlocks> checksums_{};
  std::array<iovec, 2 * kBlocks> parts_{};
};

}  // namespace

Result<void> BlobWriter::Write(std::string_view bytes, bool last) {
  if (!last && pending_.size() + bytes.size() < kBlobBlock) {
    pending_ += bytes;
    return {};
  }
  const int flags = O_WRONLY | O_APPEND | O_CLOEXEC | (blocks_ == 0 ? O_CREAT | O_EXCL : 0);
  const Fd file(open(path_.c_str(), flags, 0600));
  if (!file) return StoreError(errno, "write", path_);
  const auto start = static_cast<off_t>(blocks_ * kStride);
  std::string joined;
  BlockBatch batch(file.get());
  for (bool ended = false; !ended && (last || pending_.size() + bytes.size() >= kBlobBlock);) {
    std::string_view block = bytes.substr(0, kBlobBlock - pending_.size());
    bytes.remove_prefix(block.size());
    if (!pending_.empty()) block = (joined = std::exchange(pending_, {})).append(block);
    ended = block.size() < kBlobBlock;
    if (!batch.Add(block, ended ? blocks_ : blocks_++)) return StoreError(errno, "write", path_);
  }
  if (!batch.Flush()) return StoreError(errno, "write", path_);
  pending_ = bytes;
  // Only a hint: the disk works while the rest arrives, which leaves the sync little to do.
  if (blocks_ > 0) sync_file_range(file.get(), start, 0, SYNC_FILE_RANGE_WRITE);
  return {};
}

Result<BlobReader> BlobReader::Open(const fs::path& path, std::optional<uint64_t> size) {
  BlobReader reader;
  reader.path_ = path;
  reader.file_.Reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!reader.file_ || fstat(reader.file_.get(), &status) != 0) {
    return errno == ENOENT ? Damaged(path, "is missing") : StoreError(errno, "read", path);
  }
  const uint64_t length = status.st_size;
  reader.size_ = length - (length / kStride + 1) * kChecksumSize;
  if (length % kStride < kChecksumSize || (size && reader.size_ != *size)) {
    return Damaged(path, "has the wrong length");
  }
  return reader;
}

Result<std::string_view> BlobReader::At(uint64_t offset) {
  BH_CHECK(offset <= size_);
  const uint64_t number = offset / kBlobBlock;
  const size_t length = std::min(kBlobBlock, size_ - number * kBlobBlock);
  if (loaded_ != number) {
    loaded_.reset();
    block_.resize(length + kChecksumSize);
    const ssize_t count =
        pread(file_.get(), block_.data(), block_.size(), static_cast<off_t>(number * kStride));
    if (count < 0) return StoreError(errno, "read", path_);
    const std::string_view read(block_.data(), count);
    if (read.size() != block_.size() ||
        Checksum(read.substr(0, length), number) != ReadLittle(read.substr(length))) {
      return Damaged(path_, Format("fails its checksum in block {}", number));
    }
    loaded_ = number;
  }
  return std::string_view(block_).substr(0, length).substr(offset % kBlobBlock);
}

Result<void> BlobReader::Read(uint64_t offset, uint64_t length, std::string& out) {
  if (offset > size_ || length > size_ - offset) return Damaged(path_, "is too short");
  while (length > 0) {
    BH_ASSIGN(std::string_view bytes, At(offset));
    bytes = bytes.substr(0, length);
    out += bytes;
    offset += bytes.size();
    length -= bytes.size();
  }
  if (offset == size_) BH_TRY(At(offset));  // An empty last block has a checksum too.
  return {};
}

Result<void> BlobReader::Check() {
  const uint64_t blocks = size_ / kBlobBlock + 1;
  if (blocks < kBlocksWorthSharing) return CheckBlocks(0, blocks);
  BH_ASSIGN(BlobReader twin, Open(path_, size_));
  Result<void> front;
  Result<void> back;
  artifact::InParallel(
      size_ / 2, [&] { front = CheckBlocks(0, blocks / 2); },
      [&] { back = twin.CheckBlocks(blocks / 2, blocks); });
  return front ? back : front;
}

Result<void> BlobReader::CheckBlocks(uint64_t from, uint64_t until) {
  for (uint64_t number = from; number < until; ++number) BH_TRY(At(number * kBlobBlock));
  return {};
}

void AppendLittle(std::string& out, uint64_t number) {
  const uint64_t stored = htole64(number);
  out.append(reinterpret_cast<const char*>(&stored), sizeof stored);
}

uint64_t ReadLittle(std::string_view bytes) {
  uint64_t stored = 0;
  bytes.copy(reinterpret_cast<char*>(&stored), sizeof stored);
  return le64toh(stored);
}

Error StoreError(int number, std::string_view verb, const fs::path& path) {
  const bool full = number == ENOSPC || number == EDQUOT;
  return Fail(Code::kStorage, "the artifact store cannot {} {}: {}{}", verb, NameInStore(path),
              std::generic_category().message(number),
              full ? "; free some space on the broker's disk, and try again" : "");
}

Result<void> SyncPath(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return StoreError(errno, "sync", path);
  if (fsync(file.get()) == 0) return {};
  const Error error = StoreError(errno, "sync", path);
  // After a failed sync the kernel treats the pages as written. Dropping them makes readers see
  // what the disk really has.
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  return error;
}

}  // namespace bulkhead::storage
