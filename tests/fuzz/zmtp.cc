#include "protocol/wire/zmtp.h"

#include <algorithm>

#include "tests/fuzz/targets.h"

namespace bulkhead::fuzz {
namespace {

constexpr size_t kLargestFrame = 600;

// Its frames, with "!" for an error.
std::vector<std::string> FramesOf(std::string_view input, size_t piece_size) {
  wire::ZmtpStream stream(wire::ZmtpStream::Role::kRouter, kLargestFrame);
  std::vector<std::string> frames;
  std::string answers;
  while (!input.empty()) {
    const std::span<char> space = stream.Space();
    BH_CHECK(!space.empty() && space.size() <= size_t{1} << 20);
    const size_t count = input.copy(space.data(), std::min(space.size(), piece_size));
    input.remove_prefix(count);
    stream.Received(count);
    while (true) {
      const Result<std::optional<std::string_view>> frame = stream.Next(answers);
      if (!frame) {
        frames.emplace_back("!");
        return frames;
      }
      if (!*frame) break;
      BH_CHECK(stream.ready() && (*frame)->size() <= kLargestFrame);
      frames.emplace_back(**frame);
    }
  }
  return frames;
}

}  // namespace

void Zmtp(std::string_view input) {
  BH_CHECK(FramesOf(input, SIZE_MAX) == FramesOf(input, PieceSizeFor(input)));
}

}  // namespace bulkhead::fuzz
