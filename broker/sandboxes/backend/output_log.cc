#include "broker/sandboxes/backend/output_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::sandbox {

// Precedes a record's bytes in a segment, in this machine's byte order.
struct OutputLog::Header {
  static constexpr size_t kMostData = 64 * kKiB;

  // The record at the front of `bytes`, unless it is cut short or damaged.
  static std::optional<Header> Parse(std::string_view bytes) {
    Header header;
    if (bytes.size() < sizeof header) return std::nullopt;
    std::memcpy(&header, bytes.data(), sizeof header);
    if (header.length() > bytes.size() ||
        header.stream > static_cast<uint8_t>(StdStream::kStderr) ||
        header.checksum != Checksum(bytes.substr(0, header.length()))) {
      return std::nullopt;
    }
    return header;
  }

  // FNV-1a of all that follows the checksum itself.
  static uint32_t Checksum(std::string_view record) {
    uint32_t hash = 0x811c9dc5;
    for (const char byte : record.substr(sizeof(uint32_t))) {
      hash = (hash ^ static_cast<uint8_t>(byte)) * 0x01000193;
    }
    return hash;
  }

  size_t length() const { return sizeof(Header) + size; }

  uint32_t checksum = 0;
  uint32_t size : 24 = 0;
  uint32_t stream : 8 = 0;
  uint64_t life = 0;
  int64_t at = 0;
  uint64_t offset = 0;  // How much the life had printed, with this record.
};

OutputLog::OutputLog(fs::path folder, uint64_t limit)
    : folder_(std::move(folder)),
      limit_(limit),
      segment_size_(std::clamp<uint64_t>(limit / 8, 256, kMiB)) {}

fs::path OutputLog::SegmentPath(uint64_t start) const {
  return folder_ / Format("{:016x}.out", start);
}

// What cannot be read is passed over like what is damaged.
std::string OutputLog::ReadSegment(uint64_t start, uint64_t from, size_t bytes) const {
  const Result<Fd> file = Open(SegmentPath(start), O_RDONLY);
  if (!file) return {};
  std::string content(bytes, '\0');
  const ssize_t count = pread(file->get(), content.data(), bytes, static_cast<off_t>(from));
  content.resize(std::max<ssize_t>(count, 0));
  return content;
}

void OutputLog::Load() {
  if (std::exchange(loaded_, true)) return;
  for (const std::string& name : NamesIn(folder_)) {
    uint64_t start = 0;
    std::from_chars(name.data(), name.data() + name.size(), start, 16);
    if (folder_ / name == SegmentPath(start)) segments_.push_back(start);
  }
  std::ranges::sort(segments_);
  // The log ends with its last whole record.
  for (; !segments_.empty(); segments_.pop_back()) {
    const uint64_t start = segments_.back();
    const Result<std::string> content = ReadFile(SegmentPath(start), 2 * kMiB);
    std::string_view rest = content ? std::string_view(*content) : std::string_view();
    end_ = start;
    while (const std::optional<Header> header = Header::Parse(rest)) {
      rest.remove_prefix(header->length());
      end_ += header->length();
      last_life_ = header->life;
      last_offset_ = header->offset;
      last_at_ = Instant(Duration(header->at));
    }
    if (end_ > start) {
      std::error_code ignored;
      if (!rest.empty()) fs::resize_file(SegmentPath(start), end_ - start, ignored);
      return;
    }
    unlink(SegmentPath(start).c_str());
  }
}

uint64_t OutputLog::End() {
  Load();
  return end_;
}

uint64_t OutputLog::OffsetOf(uint64_t life) {
  Load();
  return life == last_life_ ? last_offset_ : 0;
}

OutputPage OutputLog::Read(uint64_t cursor, size_t bytes, std::optional<uint64_t> life) {
  Load();
  OutputPage page{.cursor = std::clamp(cursor, segments_.empty() ? end_ : segments_[0], end_)};
  size_t taken = 0;
  const auto has_room = [&] { return taken == 0 || taken < bytes; };
  while (page.cursor < end_ && has_room()) {
    const auto next = std::ranges::upper_bound(segments_, page.cursor);
    const uint64_t start = *std::prev(next);
    const uint64_t stop = next == segments_.end() ? end_ : *next;
    const std::string content = ReadSegment(start, page.cursor - start,
                                            std::min(stop - page.cursor, 4 * Header::kMostData));
    std::string_view rest = content;
    for (std::optional<Header> header; has_room() && (header = Header::Parse(rest));) {
      page.cursor += header->length();
      if (header->life == life.value_or(header->life)) {
        page.records.push_back(
            {header->life, static_cast<StdStream>(header->stream), Instant(Duration(header->at)),
             std::string(rest.substr(sizeof(Header), header->size)), page.cursor});
        taken += header->length();
      }
      rest.remove_prefix(header->length());
    }
    if (rest.size() == content.size()) page.cursor = stop;  // The rest of the segment is damaged.
  }
  return page;
}

void OutputLog::Append(uint64_t life, StdStream stream, Instant at, uint64_t offset,
                       std::string_view data) {
  Load();
  last_at_ = std::max(last_at_, at);
  Header header{.life = life, .at = last_at_.time_since_epoch().count(), .offset = offset};
  if (dropped_ > 0) {
    header.stream = static_cast<uint8_t>(StdStream::kStderr);
    const std::string note =
        Format("\nbulkhead: {} bytes of output were lost, since the disk refused them\n", dropped_);
    if (Write(header, note)) dropped_ = 0;
  }
  header.stream = static_cast<uint8_t>(stream);
  while (!data.empty()) {
    const std::string_view piece =
        data.substr(0, std::min<size_t>(Header::kMostData, segment_size_ - sizeof header));
    data.remove_prefix(piece.size());
    header.offset += piece.size();
    if (dropped_ > 0 || !Write(header, piece)) dropped_ += piece.size();
  }
  last_life_ = life;
  last_offset_ = header.offset;
  while (segments_.size() > 1 && end_ - segments_.front() > limit_) DropOldestSegment();
  if (on_append_) on_append_();
}

void OutputLog::Note(uint64_t life, std::string_view line) {
  const uint64_t offset = OffsetOf(life);
  last_at_ = std::max(last_at_, Now());
  Header header{.life = life, .at = last_at_.time_since_epoch().count(), .offset = offset};
  header.stream = static_cast<uint8_t>(StdStream::kStderr);
  const std::string text = Format("bulkhead: {}\n", Excerpt(line, 2 * kKiB));
  if (!Write(header, text)) dropped_ += text.size();
  if (on_append_) on_append_();
}

Result<void> OutputLog::Write(Header header, std::string_view data) {
  header.size = data.size();
  std::string record(sizeof header, '\0');
  std::memcpy(record.data(), &header, sizeof header);
  record += data;
  const uint32_t checksum = Header::Checksum(record);
  std::memcpy(record.data(), &checksum, sizeof checksum);

  const bool is_new = segments_.empty() || end_ - segments_.back() + record.size() > segment_size_;
  const uint64_t start = is_new ? end_ : segments_.back();
  std::error_code ignored;  // Open says it better.
  if (is_new) fs::create_directories(folder_, ignored);
  BH_ASSIGN(const Fd file, Open(SegmentPath(start), O_WRONLY | O_CREAT));
  lseek(file.get(), static_cast<off_t>(end_ - start), SEEK_SET);
  if (Result<void> written = WriteAll(file.get(), record); !written) {
    if (is_new) unlink(SegmentPath(start).c_str());
    return written;  // The next record overwrites what there is of this one.
  }
  if (is_new) segments_.push_back(start);
  end_ += record.size();
  return {};
}

void OutputLog::DropOldestSegment() {
  unlink(SegmentPath(segments_.front()).c_str());
  segments_.pop_front();
}

}  // namespace bulkhead::sandbox
