#pragma once

// Keeps what agents print, for `bulkhead logs`.

// The stored output of one instance, which `bulkhead logs` reads.

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "base/time.h"
#include "protocol/link/command_io.h"

namespace bulkhead::sandbox {

using supervisor::StdStream;  // NameOf(stream) is "stdout" or "stderr".

struct OutputRecord {
  uint64_t life = 0;
  StdStream stream = StdStream::kStdout;
  Instant at;  // Never before that of the record before it.
  std::string data;
  uint64_t cursor = 0;  // Reading from here gives the records after this one.
};

struct OutputPage {
  std::vector<OutputRecord> records;  // Empty only when there are no more.
  uint64_t cursor = 0;                // Where to go on.
};

// What the successive lives of one instance printed, in a folder of segment files. Past `limit`
// bytes the oldest segments are dropped. It survives a crash of the broker, but is never synced.
// It holds no descriptor and touches the disk only once used. One object for a folder, on the loop.
class OutputLog {
 public:
  OutputLog(fs::path folder, uint64_t limit);

  // Runs after each append, and must not destroy the life that printed.
  void OnAppend(std::function<void()> callback) { on_append_ = std::move(callback); }

  // About `bytes` of output from `cursor` on. 0, or a cursor that has been dropped, is the oldest
  // that is kept.
  OutputPage Read(uint64_t cursor, size_t bytes, std::optional<uint64_t> life = {});
  // The cursor after everything so far.
  uint64_t End();

  // `offset` counts the bytes that this life printed before `data`. What the disk refuses is
  // dropped, and a line on stderr says how much once there is room again.
  void Append(uint64_t life, StdStream stream, Instant at, uint64_t offset, std::string_view data);
  // A line of Bulkhead's own on a life's stderr. It does not count as the life's output.
  void Note(uint64_t life, std::string_view line);
  // How much of the latest life's output the log has taken; 0 for any other life.
  uint64_t OffsetOf(uint64_t life);

 private:
  struct Header;

  void Load();
  fs::path SegmentPath(uint64_t start) const;
  std::string ReadSegment(uint64_t start, uint64_t from, size_t bytes) const;
  Result<void> Write(Header header, std::string_view data);
  void DropOldestSegment();

  fs::path folder_;
  uint64_t limit_;
  uint64_t segment_size_;
  std::function<void()> on_append_;

  bool loaded_ = false;
  std::deque<uint64_t> segments_;  // The cursor at which each starts.
  uint64_t end_ = 0;
  uint64_t last_life_ = 0;
  uint64_t last_offset_ = 0;
  Instant last_at_;
  uint64_t dropped_ = 0;  // Bytes that the disk refused since the last record.
};

}  // namespace bulkhead::sandbox
