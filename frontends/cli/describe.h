#pragma once

// Describes messages and a session's events in words, for people. Scripts have --json.

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "frontends/cli/console.h"
#include "protocol/control/events.h"

namespace bulkhead::cli {

// Whether the events of that name are core::Settled.
bool IsSettling(std::string_view event);

// The start of a body, and the names and sizes of its attachments, on one printable line.
std::string DescribeContent(const wire::Body& body, std::span<const wire::Attachment> attachments);

// "coder exited with code 3; it restarts in 1s". Not safe for a terminal.
std::string DescribeEnd(const core::LifeEnded& ended);
std::string DescribeFallback(const core::FellBack& fell);

// A packed event of the journal, on one printable line that starts with the local time.
Result<std::string> DescribeEvent(std::string_view packed, const Style& style);
// Like DescribeEvent, without the time or colour.
Result<std::string> DescribeEventPlainly(std::string_view packed);

}  // namespace bulkhead::cli
