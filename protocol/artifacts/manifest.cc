#include "protocol/artifacts/manifest.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::artifact {
namespace {

constexpr std::string_view kFirstRecord = "bulkhead tree 1";
constexpr std::string_view kLastRecord = "end";
constexpr size_t kMaxRecord = kMaxPath + 128;
constexpr uint64_t kMaxContent = uint64_t{1} << 60;  // Keeps sums of sizes from overflowing.

Error BadManifest(std::string_view subject, std::string_view problem) {
  return Fail(Code::kInvalid, "bad manifest: '{}' {}", Excerpt(subject, 200), problem);
}

std::string_view TakeWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(std::min(text.size(), word.size() + 1));
  return word;
}

std::optional<uint64_t> ParseDecimal(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const bool padded = text.size() > 1 && text[0] == '0';
  if (error != std::errc() || end != text.end() || padded) return std::nullopt;
  return number;
}

Result<ManifestEntry> ParseEntry(std::string_view record) {
  std::string_view rest = record;
  const std::string_view type = TakeWord(rest);
  if (type != "d" && type != "f" && type != "x" && type != "l") {
    return BadManifest(record, "is not an entry, which starts with d, f, x or l and a space");
  }
  ManifestEntry entry{.type = static_cast<ManifestEntry::Type>(type[0])};
  if (entry.is_file()) {
    const std::optional<Digest> digest = Digest::FromHex(TakeWord(rest));
    const std::optional<uint64_t> size = ParseDecimal(TakeWord(rest));
    if (!digest || !size) return BadManifest(record, "needs a SHA-256 in hex, a size and a path");
    static const Digest kEmpty = Sha256::Of("");
    if (*size == 0 && *digest != kEmpty) return BadManifest(rest, "does not match its SHA-256");
    entry.digest = *digest;
    entry.size = *size;
  }
  entry.path = rest;
  return entry;
}

Result<void> CheckPath(std::string_view path) {
  if (path.starts_with('/')) return BadManifest(path, "is absolute");
  for (size_t begin = 0; begin <= path.size();) {
    const size_t end = std::min(path.find('/', begin), path.size());
    if (auto plain = CheckName(path.substr(begin, end - begin)); !plain) {
      return BadManifest(path, "is not a path in the tree: " + plain.error().message);
    }
    begin = end + 1;
  }
  return {};
}

}  // namespace

size_t ManifestEntry::depth() const { return std::ranges::count(path, '/'); }

ManifestWriter::ManifestWriter() : manifest_(kFirstRecord) { manifest_ += '\0'; }

void ManifestWriter::Add(const ManifestEntry& entry) {
  manifest_ += static_cast<char>(entry.type);
  manifest_ += ' ';
  if (entry.is_file()) manifest_ += Format("{} {} ", entry.digest.hex(), entry.size);
  manifest_.append(entry.path) += '\0';
  if (entry.type == ManifestEntry::Type::kSymlink) manifest_.append(entry.target) += '\0';
}

std::string ManifestWriter::Finish() && {
  manifest_.append(kLastRecord) += '\0';
  return std::move(manifest_);
}

Result<std::optional<ManifestEntry>> ManifestReader::Next(std::string_view& bytes) {
  while (!ended_ && !bytes.empty()) {
    const std::string_view part = bytes.substr(0, std::min(bytes.find('\0'), kMaxRecord + 1));
    record_ += part;
    bytes.remove_prefix(part.size());
    if (record_.size() > kMaxRecord) return BadManifest(record_, "is too long for a record");
    if (bytes.empty()) break;
    bytes.remove_prefix(1);
    Result<std::optional<ManifestEntry>> entry = Take(record_);
    record_.clear();
    if (!entry || *entry) return entry;
  }
  return std::nullopt;
}

Result<std::optional<ManifestEntry>> ManifestReader::Take(std::string_view record) {
  if (!std::exchange(begun_, true)) {
    if (record == kFirstRecord) return std::nullopt;
    return BadManifest(record, Format("is not '{}', which a manifest starts with", kFirstRecord));
  }
  if (symlink_) {
    ManifestEntry entry = std::move(*symlink_);
    symlink_.reset();
    if (record.empty() || record.size() > kMaxPath) {
      return BadManifest(entry.path, Format("needs a target of 1 to {} bytes", kMaxPath));
    }
    entry.target = record;
    return Admit(std::move(entry));
  }
  if (record == kLastRecord) {
    ended_ = true;
    return std::nullopt;
  }
  BH_ASSIGN(ManifestEntry entry, ParseEntry(record));
  if (entry.type != ManifestEntry::Type::kSymlink) return Admit(std::move(entry));
  symlink_ = std::move(entry);
  return std::nullopt;
}

Result<std::optional<ManifestEntry>> ManifestReader::Admit(ManifestEntry entry) {
  if (++entries_ > max_entries_) {
    return Fail(Code::kTooLarge,
                "a tree holds at most {} entries (limits.tree_entries); exclude some, or attach "
                "an archive",
                max_entries_);
  }
  if (entry.path.size() > kMaxPath || entry.depth() >= kMaxDepth) {
    return BadManifest(entry.path, Format("is over {} bytes or {} levels", kMaxPath, kMaxDepth));
  }
  BH_TRY(CheckPath(entry.path));
  BH_TRY(CheckPlace(entry.path));
  if (entry.size > kMaxContent - content_size_) return BadManifest(entry.path, "is too large");
  content_size_ += entry.size;
  last_path_ = entry.path;
  last_is_folder_ = entry.type == ManifestEntry::Type::kFolder;
  return entry;
}

// The last path is enough to go by: the folders that are still open are those on it.
Result<void> ManifestReader::CheckPlace(std::string_view path) const {
  const std::string_view folder = path.substr(0, path.rfind('/') + 1);
  const std::string_view last = last_path_;
  if (last_is_folder_ && folder.size() == last.size() + 1 && folder.starts_with(last)) return {};
  if (!last.starts_with(folder)) return BadManifest(path, "does not follow the folder it is in");
  const std::string_view name = path.substr(folder.size());
  std::string_view sibling = last.substr(folder.size());
  sibling = sibling.substr(0, sibling.find('/'));
  if (name == sibling) return BadManifest(path, "is listed twice");
  if (name < sibling) return BadManifest(path, "is out of order");
  return {};
}

}  // namespace bulkhead::artifact
