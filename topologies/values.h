#pragma once

// Reads the nodes of a document as typed values, and reports those that are wrong.

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/time.h"
#include "topologies/document.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {

// Returns the index of `text` among the choices, in any letter case. The error suggests the nearest
// spelling, and lists the choices.
Result<size_t> ParseChoice(std::string_view text, std::span<const std::string_view> choices);
Result<uint64_t> ParseCount(std::string_view text, uint64_t min, uint64_t max);

class Fields;
struct Member;

// A node of a document, or a missing one. Each method that reads it returns nothing if it is
// missing, and reports it under its label if it is wrong. The document must outlive it.
class Value {
 public:
  Value(const Node* node, std::string label, Problems& problems)
      : node_(node), label_(std::move(label)), problems_(&problems) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* node() const { return node_; }
  bool Is(Node::Kind kind) const { return node_ != nullptr && node_->kind == kind; }
  SourceLocation position() const { return node_ != nullptr ? node_->position : SourceLocation(); }
  // Whether it is a map with this key.
  bool Has(std::string_view key) const;
  // The value of a map's key, whatever its other keys. A null counts as missing.
  Value Find(std::string_view key) const;
  Value Labelled(std::string label) const { return {node_, std::move(label), *problems_}; }
  // Whether further reports are dropped, and so not worth the search for a spelling.
  bool exhausted() const { return problems_->full(); }

  void Report(std::string_view message) const;
  // Reports a problem such as "expected `what`, found a list".
  void Expected(std::string_view what) const;

  // What YAML takes for a number, a boolean or a null counts as text, as it was spelt.
  std::optional<std::string> Text(std::string_view expected = "text") const;
  std::optional<bool> Flag() const;
  std::optional<uint64_t> Count(uint64_t min, uint64_t max) const;
  std::optional<uint64_t> Size(uint64_t min, uint64_t max) const;
  std::optional<Duration> Time(Duration min = Duration(1)) const;

  template <class Enum>
  std::optional<Enum> Choice(std::span<const std::string_view> names) const {
    const std::optional<size_t> index = ChoiceIndex(names);
    return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
  }

  std::vector<Value> List(std::string_view expected) const;
  // A list, where a lone item needs no brackets.
  std::vector<Value> OneOrMore() const;
  // A list of names, or a map from names to `values`.
  std::vector<Member> Members(std::string_view values = "options") const;
  // A map with any keys. Each value is labelled with its key.
  std::vector<std::pair<Value, Value>> Entries(std::string_view expected) const;
  // Reads a map, and reports any key that is not in `keys`.
  Fields Map(const std::vector<std::string_view>& keys) const;

  // The value of `result`, or nothing once its error is reported here.
  template <class T>
  std::optional<T> Take(Result<T> result) const {
    if (result) return std::move(*result);
    Report(result.error().message);
    return std::nullopt;
  }

 private:
  std::optional<size_t> ChoiceIndex(std::span<const std::string_view> names) const;

  const Node* node_;
  std::string label_;
  Problems* problems_;
};

struct Member {
  Value name;   // Text.
  Value value;  // Missing in a list.
};

// The known keys of a map.
class Fields {
 public:
  // A null counts as missing.
  Value operator[](std::string_view key) const;
  // Like operator[], but a missing key is reported.
  Value Required(std::string_view key) const;
  // Returns these fields, with each key that is not written here taken from `defaults`. A key that
  // is written as null is not taken.
  Fields Over(const Fields& defaults) const;

 private:
  friend class Value;
  Fields(Value map, Problems& problems) : map_(std::move(map)), problems_(&problems) {}

  Value map_;
  Problems* problems_;
  std::map<std::string_view, const Node*> nodes_;
};

}  // namespace bulkhead::topologies
