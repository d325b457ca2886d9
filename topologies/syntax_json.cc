#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "topologies/document.h"

namespace bulkhead::topologies {
namespace {

// Passes nlohmann::json's events to the tree. The events carry no positions, but each is one token
// that is known to be valid, so a cursor follows along in the text.
class JsonEvents final : public nlohmann::json::json_sax_t {
 public:
  JsonEvents(std::string_view text, TreeBuilder& tree, Problems& problems)
      : text_(text), rest_(text), tree_(tree), problems_(problems) {}

  bool null() override { return Literal(Node::Kind::kNull); }
  bool boolean(bool /*value*/) override { return Literal(); }
  bool number_integer(int64_t /*value*/) override { return Literal(); }
  bool number_unsigned(uint64_t /*value*/) override { return Literal(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Literal(); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON text has none.
  bool key(std::string& text) override { return string(text); }
  bool start_object(size_t /*size*/) override { return tree_.Open(Node::Kind::kMap, Bracket()); }
  bool start_array(size_t /*size*/) override { return tree_.Open(Node::Kind::kList, Bracket()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    Bracket();
    return tree_.Close();
  }

  bool string(std::string& text) override {
    Node node{.kind = Node::Kind::kScalar, .position = NextToken(), .text = text};
    size_t end = 1;
    while (rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    if (Take(end + 1).size() == text.size() + 2) node.verbatim = node.position.After("\"");
    return tree_.Scalar(std::move(node));
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view reason = error.what();
    for (const std::string_view preamble_end : {"] ", " - "}) {
      if (const size_t at = reason.find(preamble_end); at != std::string_view::npos) {
        reason.remove_prefix(at + preamble_end.size());
      }
    }
    const std::string_view before = text_.substr(0, bytes_read - 1);
    const std::string_view from_here = text_.substr(before.size());
    if (from_here.starts_with('/')) reason = "it has no comments; YAML has, after #";
    if (from_here.starts_with("```")) reason = "remove the Markdown fence";
    problems_.Report(SourceLocation().After(before), "invalid JSON: {}",
                     reason.substr(0, reason.find("; last read")));
    return false;
  }

 private:
  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    position_ = position_.After(taken);
    return taken;
  }

  SourceLocation NextToken() {
    Take(rest_.find_first_not_of(" \t\n,:"));
    return position_;
  }

  SourceLocation Bracket() {
    const SourceLocation position = NextToken();
    Take(1);
    return position;
  }

  bool Literal(Node::Kind kind = Node::Kind::kScalar) {
    Node node{.kind = kind, .position = NextToken()};
    node.text = Take(rest_.find_first_not_of("0123456789+-.Etruefalsn"));
    return tree_.Scalar(std::move(node));
  }

  std::string_view text_;
  std::string_view rest_;
  SourceLocation position_;
  TreeBuilder& tree_;
  Problems& problems_;
};

}  // namespace

bool ParseJson(std::string_view text, TreeBuilder& tree, Problems& problems) {
  // The library would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    problems.Add(SourceLocation().After(text.substr(0, nul)), "control characters are not allowed");
    return false;
  }
  JsonEvents events(text, tree, problems);
  return nlohmann::json::sax_parse(text, &events);
}

}  // namespace bulkhead::topologies
