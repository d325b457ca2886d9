#pragma once

// Cuts, joins, quotes and makes up text. Text is UTF-8, but any of it may be someone's stray bytes.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead {

bool IsUtf8(std::string_view bytes);

// At most `size` bytes from the start or the end of `text`, cut between characters.
std::string_view FirstBytes(std::string_view text, size_t size);
std::string_view LastBytes(std::string_view text, size_t size);

// How many bytes at the end of `text` are the start of a character that is cut short.
size_t UnfinishedBytes(std::string_view text);

// Valid UTF-8 that cannot drive a terminal: control characters (but for tab), direction overrides
// and stray bytes are spelt out, as in \x1b.
std::string Printable(std::string_view bytes);

// Printable, and cut to about `limit` bytes with "...". For naming someone's input in an error.
std::string Excerpt(std::string_view bytes, size_t limit = 80);

// `text` as a JSON string that cannot drive a terminal. Bytes that are not UTF-8 become U+FFFD,
// unless they are kept for the reader of the JSON to report.
enum class StrayBytes { kReplace, kKeep };
std::string QuoteJson(std::string_view text, StrayBytes stray = StrayBytes::kReplace);

// The pieces between separators: one more than there are separators.
std::vector<std::string> Split(std::string_view text, char separator);
std::vector<std::string> SplitSkippingEmpty(std::string_view text, char separator);
std::string Join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> Nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);

// " (did you mean X?)", or nothing.
std::string DidYouMean(std::string_view word, const std::vector<std::string>& candidates);

std::string Hex(std::string_view bytes);
std::string RandomHex(size_t bytes);
std::string RandomWord(size_t length);  // Of letters and digits.

}  // namespace bulkhead
