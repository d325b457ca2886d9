#include <sys/socket.h>

#include <array>

#include "agentlink/supervisor/link.h"
#include "tests/fuzz/targets.h"

namespace bulkhead::fuzz {

// The broker's end, given what a hostile box sends. An input that starts with an opening is a
// remote box's, and any other a local one's.
void StreamLink(std::string_view input) {
  using supervisor::BrokerLink;
  using supervisor::StreamOpening;
  std::array<int, 2> pair{};
  BH_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) == 0);
  const Fd box(pair[0]);
  Fd near(pair[1]);
  std::optional<BrokerLink> link;
  const Result<StreamOpening> opening =
      input.size() < StreamOpening::kSize
          ? Error()
          : StreamOpening::Decode(input.substr(0, StreamOpening::kSize));
  if (opening) {
    link.emplace().Send(supervisor::Kept{1});
    if (!link->Resume(std::move(near), *opening)) return;
    input.remove_prefix(StreamOpening::kSize);
  } else {
    link.emplace(std::move(near));
  }
  for (const std::string_view piece : InPieces(input, 8 * PieceSizeFor(input))) {
    link->Flush();
    BH_CHECK(WriteAll(box.get(), piece).ok());
    if (link->Receive() == BrokerLink::Received::kClosed) return;
    while (true) {
      const Result<std::optional<supervisor::ToBroker>> frame = link->Next();
      if (!frame) return;
      if (!*frame) break;
    }
    BH_CHECK(link->kept() < kMiB);
  }
}

}  // namespace bulkhead::fuzz
