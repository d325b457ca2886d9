#include "storage/blobs/index.h"

namespace bulkhead::storage {
namespace {

constexpr uint64_t kLargeFile = 64 * kKiB;
constexpr uint64_t kMinPack = 32 * kKiB;
constexpr uint64_t kUsualPack = 256 * kKiB;
constexpr uint64_t kMaxPack = kMiB;
constexpr std::string_view kPackTag = "bulkhead pack 1";

constexpr uint64_t kRowSize = Digest::kSize + sizeof(uint64_t);  // A blob, and where it ends.

}  // namespace

Result<void> IndexWriter::AddManifest(const Digest& digest, uint64_t size) {
  AddToPack(digest, size);
  return EndBlob();
}

Result<void> IndexWriter::AddFile(const Digest& digest, uint64_t size) {
  if (size == 0) return {};
  const bool large = size >= kLargeFile;
  if (large) BH_TRY(EndBlob());
  AddToPack(digest, size);
  const bool chosen = ReadLittle(digest.view()) % kUsualPack < size;
  const uint64_t packed = end_ - begin_;
  return large || packed >= kMaxPack || (chosen && packed >= kMinPack) ? EndBlob() : Result<void>();
}

Result<void> IndexWriter::Finish() {
  BH_TRY(EndBlob());
  return writer_.Finish();
}

// A pack is named by its members, which are checked as they arrive, so nothing is hashed twice.
void IndexWriter::AddToPack(const Digest& digest, uint64_t size) {
  if (member_count_++ == 0) members_.Add(kPackTag);
  std::string member(digest.view());
  AppendLittle(member, size);
  members_.Add(member);
  last_member_ = digest;
  end_ += size;
}

Result<void> IndexWriter::EndBlob() {
  if (member_count_ == 0) return {};
  const Digest pack = members_.Finish().Inverted();
  std::string row((member_count_ == 1 ? last_member_ : pack).view());
  AppendLittle(row, end_);
  member_count_ = 0;
  begin_ = end_;
  return writer_.Append(row);
}

Result<Index> Index::Open(const fs::path& path) {
  BH_ASSIGN(BlobReader reader, BlobReader::Open(path));
  // An index is never empty, and one that was cut short shows it in its last block.
  std::string first_row;
  BH_TRY(reader.Read(0, kRowSize, first_row));
  BH_TRY(reader.At(reader.size()));
  return Index(std::move(reader));
}

uint64_t Index::count() const { return reader_.size() / kRowSize; }

Result<Extent> Index::At(uint64_t position) {
  const uint64_t before = position == 0 ? 0 : sizeof(uint64_t);
  std::string bytes;
  BH_TRY(reader_.Read(position * kRowSize - before, before + kRowSize, bytes));
  const std::string_view row = std::string_view(bytes).substr(before);
  Extent extent{.begin = before == 0 ? 0 : ReadLittle(bytes),
                .end = ReadLittle(row.substr(Digest::kSize))};
  row.copy(reinterpret_cast<char*>(extent.blob.bytes.data()), Digest::kSize);
  return extent;
}

Result<uint64_t> Index::Find(uint64_t offset) {
  uint64_t low = 0;
  for (uint64_t high = count(); low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    BH_ASSIGN(const Extent extent, At(middle));
    if (extent.end <= offset) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace bulkhead::storage
