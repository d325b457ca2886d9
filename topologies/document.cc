#include "topologies/document.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "base/units.h"

namespace bulkhead::topologies {
namespace {

constexpr char32_t kByteOrderMark = 0xfeff;

// UTF-16 or UTF-32.
struct WideEncoding {
  size_t width;
  bool big_endian;

  char32_t FirstUnit(std::string_view bytes) const {
    char32_t unit = 0;
    for (size_t i = 0; i < width; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
    }
    return unit;
  }
};

std::optional<WideEncoding> DetectWide(std::string_view bytes) {
  for (const WideEncoding wide : {WideEncoding{4, false}, {4, true}, {2, false}, {2, true}}) {
    if (bytes.size() < wide.width) continue;
    const char32_t first = wide.FirstUnit(bytes);
    if (first == kByteOrderMark || first < 0x80) return wide;
  }
  return std::nullopt;
}

std::string ToUtf8(char32_t c) {
  if (c < 0x80) return {static_cast<char>(c)};
  std::string bytes(c < 0x800 ? 2 : c < 0x10000 ? 3 : 4, '\0');
  for (size_t i = bytes.size() - 1; i > 0; --i, c >>= 6) {
    bytes[i] = static_cast<char>(0x80 | (c & 0x3f));
  }
  bytes[0] = static_cast<char>(0xf00U >> bytes.size() | c);
  return bytes;
}

// TakeWide and TakeUtf8 consume one character and return it in UTF-8. They return an empty string
// for invalid bytes.
std::string TakeWide(std::string_view& bytes, WideEncoding wide) {
  if (bytes.size() < wide.width) {
    bytes = {};
    return "";
  }
  char32_t c = wide.FirstUnit(bytes);
  bytes.remove_prefix(wide.width);
  if (c >> 10 == 0xd800 >> 10 && bytes.size() >= wide.width) {
    if (const char32_t low = wide.FirstUnit(bytes); low >> 10 == 0xdc00 >> 10) {
      c = 0x10000 + ((c & 0x3ff) << 10 | (low & 0x3ff));
      bytes.remove_prefix(wide.width);
    }
  }
  return c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff) ? "" : ToUtf8(c);
}

std::string TakeUtf8(std::string_view& bytes) {
  for (size_t length = 1; length <= std::min<size_t>(4, bytes.size()); ++length) {
    if (const std::string_view character = bytes.substr(0, length); IsUtf8(character)) {
      bytes.remove_prefix(length);
      return std::string(character);
    }
  }
  bytes.remove_prefix(1);
  return "";
}

constexpr uint32_t kDeepest = 64;
constexpr uint64_t kNodeWeight = 8;
constexpr std::string_view kMergeKey = "<<";

}  // namespace

NodePtr ParseDocument(std::string_view bytes, const fs::path& path, uint64_t max_weight,
                      Problems& problems) {
  const Decoded decoded = Decode(bytes);
  const auto parse = [&](auto syntax, Problems& found) {
    TreeBuilder tree(max_weight, decoded.lossy, found);
    return syntax(decoded.text, tree, found) ? tree.root() : nullptr;
  };

  // JSON goes first, as libyaml refuses some of it: surrogate pairs, and some tabs.
  Problems as_json;
  if (NodePtr root = parse(ParseJson, as_json)) {
    problems = std::move(as_json);
    return root;
  }
  NodePtr root = parse(ParseYaml, problems);
  if (!root && path.extension() == ".json") problems = std::move(as_json);
  return root;
}

Decoded Decode(std::string_view bytes) {
  const std::optional<WideEncoding> wide = DetectWide(bytes);
  const std::string mark = ToUtf8(kByteOrderMark);
  Decoded decoded;
  bool after_return = false;
  while (!bytes.empty()) {
    const std::string character = wide ? TakeWide(bytes, *wide) : TakeUtf8(bytes);
    const bool skip =
        (character == "\n" && after_return) || (character == mark && decoded.text.empty());
    after_return = character == "\r";
    if (character.empty()) {
      decoded.lossy = true;
      decoded.text += kReplacementCharacter;
    } else if (!skip) {
      decoded.text += after_return ? "\n" : character;
    }
  }
  return decoded;
}

bool TreeBuilder::Scalar(Node scalar, const std::string& anchor) {
  if (lossy_ && scalar.text.find(kReplacementCharacter) != std::string::npos) {
    problems_.Report(scalar.position, "\"{}\" is in an unknown encoding; save the file as UTF-8",
                     Excerpt(scalar.text));
  }
  scalar.weight = kNodeWeight + scalar.text.size();
  return Weigh(scalar.weight, scalar.position) && Finish(std::move(scalar), anchor);
}

bool TreeBuilder::Alias(const std::string& anchor, SourceLocation position) {
  const auto found = anchors_.find(anchor);
  if (found == anchors_.end()) {
    std::vector<std::string> known;
    known.reserve(anchors_.size());
    for (const auto& [name, node] : anchors_) known.push_back(name);
    problems_.Report(position, "no anchor &{} comes before this alias{}; if it is text, quote it",
                     Excerpt(anchor), DidYouMean(anchor, known));
    return false;
  }
  if (!found->second) {
    problems_.Report(position, "the alias *{} is inside the value that it stands for",
                     Excerpt(anchor));
    return false;
  }
  return Weigh(found->second->weight, position) && Attach(found->second, position);
}

bool TreeBuilder::Open(Node::Kind kind, SourceLocation position, const std::string& anchor) {
  if (open_.size() == kDeepest) {
    problems_.Report(position, "lists and maps are nested more than {} deep", kDeepest);
    return false;
  }
  if (!anchor.empty()) anchors_[anchor] = nullptr;
  open_.push_back(
      {{.kind = kind, .position = position, .weight = kNodeWeight, .depth = 1}, anchor});
  return Weigh(kNodeWeight, position);
}

bool TreeBuilder::Close() {
  Frame frame = std::move(open_.back());
  open_.pop_back();
  if (frame.node.kind == Node::Kind::kMap) {
    frame.node.entries = Merge(Pair(std::exchange(frame.node.items, {})));
  }
  return Finish(std::move(frame.node), frame.anchor);
}

bool TreeBuilder::Finish(Node node, const std::string& anchor) {
  const NodePtr finished = std::make_shared<Node>(std::move(node));
  if (!anchor.empty()) anchors_[anchor] = finished;
  return Attach(finished, finished->position);
}

bool TreeBuilder::Attach(NodePtr node, SourceLocation position) {
  if (open_.empty()) {
    root_ = std::move(node);
    return true;
  }
  if (open_.size() + node->depth > kDeepest) {
    problems_.Report(position, "aliases nest lists and maps more than {} deep", kDeepest);
    return false;
  }
  Node& parent = open_.back().node;
  parent.weight += node->weight;
  parent.depth = std::max(parent.depth, node->depth + 1);
  parent.items.push_back(std::move(node));
  return true;
}

bool TreeBuilder::Weigh(uint64_t weight, SourceLocation position) {
  if ((weight_ += weight) <= max_weight_) return true;
  problems_.Report(position, "aliases expand the file to more than {}", FormatSize(max_weight_));
  return false;
}

std::vector<MapEntry> TreeBuilder::Pair(const std::vector<NodePtr>& items) {
  std::vector<MapEntry> entries;
  std::map<std::string_view, SourceLocation> seen;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const Node& key = *items[i];
    if (key.depth > 0) {
      problems_.Add(key.position, "a key cannot be a list or a map; if this is text, quote it");
    } else if (const auto [first, added] = seen.emplace(key.text, key.position); !added) {
      problems_.Report(key.position, "duplicate key \"{}\"; the first is on line {}",
                       Excerpt(key.text), first->second.line);
    } else {
      entries.push_back({items[i], items[i + 1]});
    }
  }
  return entries;
}

// A key that is written out wins over a merged one, and an earlier merged map over a later one.
std::vector<MapEntry> TreeBuilder::Merge(const std::vector<MapEntry>& written) {
  std::set<std::string_view> taken;
  for (const MapEntry& entry : written) taken.insert(entry.key->text);
  std::vector<MapEntry> entries;
  for (const auto& [key, value] : written) {
    if (key->text != kMergeKey) {
      entries.push_back({key, value});
      continue;
    }
    for (const NodePtr& map :
         value->kind == Node::Kind::kList ? value->items : std::vector{value}) {
      if (map->kind != Node::Kind::kMap) {
        problems_.Add(key->position, "<< takes a map or a list of maps, as in <<: *common");
      }
      for (const MapEntry& entry : map->entries) {
        if (taken.insert(entry.key->text).second) entries.push_back(entry);
      }
    }
  }
  return entries;
}

}  // namespace bulkhead::topologies
