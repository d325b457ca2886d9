#include <yaml.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "base/text.h"
#include "topologies/document.h"

namespace bulkhead::topologies {
namespace {

std::string ToString(const yaml_char_t* text) {
  return text != nullptr ? reinterpret_cast<const char*>(text) : "";
}

SourceLocation ToPosition(const yaml_mark_t& mark) {
  return {static_cast<uint32_t>(mark.line + 1), static_cast<uint32_t>(mark.column + 1)};
}

std::string_view LineOf(std::string_view text, size_t index) {
  for (; index > 0; --index) {
    const size_t end = text.find('\n');
    if (end == std::string_view::npos) return "";
    text.remove_prefix(end + 1);
  }
  return text.substr(0, text.find('\n'));
}

// Returns advice for the mistakes behind libyaml's commonest errors.
std::string_view HintFor(std::string_view problem, std::string_view context,
                         std::string_view line) {
  if (line.starts_with("```")) return "; remove the Markdown fence";
  if (context == "while scanning an alias") {
    return "; quote text that starts with *, as in \"*.example.org\", or YAML takes it for an "
           "alias";
  }
  if (context == "while scanning an anchor") return "; quote text that starts with &";
  if (context == "while scanning a quoted scalar") return "; close the quote";
  if (problem.starts_with("found unknown escape")) return "; use single quotes, or double the \\";
  if (problem.starts_with("mapping values are not allowed")) {
    return "; check the indentation, and quote text that contains \": \"";
  }
  if (context.starts_with("while parsing a block")) return "; check the indentation and quotes";
  return "";
}

// Text pasted from a web page may have no-break spaces. One that follows a colon or indents a line
// breaks that line, or the next that is neither blank nor a comment.
std::optional<SourceLocation> FindNoBreakSpace(std::string_view text, uint32_t broken_line) {
  constexpr uint32_t kMostSkipped = 20;  // Each line is searched for from the start.
  uint32_t previous = std::max(broken_line, 2U) - 1;
  for (; previous > 1 && broken_line - previous < kMostSkipped; --previous) {
    const std::string_view line = LineOf(text, previous - 1);
    const size_t first = line.find_first_not_of(' ');
    if (first != std::string_view::npos && line[first] != '#') break;
  }
  for (const uint32_t number : {previous, broken_line}) {
    const std::string_view line = LineOf(text, number - 1);
    const size_t at = line.find("\xc2\xa0");
    if (at == std::string_view::npos) continue;
    if (at <= line.find_first_not_of(" -") || line[at - 1] == ':') {
      return SourceLocation{number}.After(line.substr(0, at));
    }
  }
  return std::nullopt;
}

void ReportSyntax(const yaml_parser_t& parser, std::string_view text, Problems& problems) {
  const std::string_view problem = parser.problem != nullptr ? parser.problem : "out of memory";
  if (parser.error == YAML_READER_ERROR) {
    problems.Add(SourceLocation().After(text.substr(0, parser.problem_offset)),
                 std::string(problem));
    return;
  }
  const SourceLocation position = ToPosition(parser.problem_mark);
  const std::string_view line = LineOf(text, parser.problem_mark.line);
  if (const size_t tab = line.find('\t'); tab < line.find_first_not_of(" \t-")) {
    problems.Add({position.line, static_cast<uint32_t>(tab + 1)},
                 "YAML does not allow a tab here; indent with spaces");
    return;
  }
  if (const std::optional<SourceLocation> space = FindNoBreakSpace(text, position.line)) {
    problems.Add(*space, "this is a no-break space, which YAML takes for text; use a plain one");
    return;
  }
  const std::string_view context = parser.context != nullptr ? parser.context : "";
  const std::string during =
      context.empty() ? "" : Format(" {} from line {}", context, parser.context_mark.line + 1);
  problems.Report(position, "{}{}{}", problem, during, HintFor(problem, context, line));
}

// The standard tags change nothing, since the key decides the type. Any other tag is reported,
// because its text would be lost.
void CheckTag(const yaml_char_t* tag, SourceLocation position, Problems& problems) {
  static constexpr std::array<std::string_view, 7> kStandard = {
      YAML_STR_TAG,  YAML_INT_TAG, YAML_FLOAT_TAG, YAML_BOOL_TAG,
      YAML_NULL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG};
  const std::string name = ToString(tag);
  if (name.empty() || name == "tag:yaml.org,2002:merge") return;
  if (std::ranges::find(kStandard, name) != kStandard.end()) return;
  problems.Report(position, "unknown tag \"{}\"; quote text that starts with !", Excerpt(name));
}

Node ToScalar(const yaml_event_t& event) {
  const auto& scalar = event.data.scalar;
  Node node{.position = ToPosition(event.start_mark),
            .text = {reinterpret_cast<const char*>(scalar.value), scalar.length}};
  const std::string& text = node.text;
  const bool plain = scalar.style == YAML_PLAIN_SCALAR_STYLE;
  const bool spelt_null =
      text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
  const bool null =
      scalar.tag != nullptr ? ToString(scalar.tag) == YAML_NULL_TAG : plain && spelt_null;
  node.kind = null ? Node::Kind::kNull : Node::Kind::kScalar;

  const std::string_view quote = plain ? "" : "'";
  const SourceLocation start = node.position.After(quote);
  const SourceLocation end = ToPosition(event.end_mark);
  if (end.line == start.line && start.After(text).After(quote) == end) node.verbatim = start;
  return node;
}

bool Feed(const yaml_event_t& event, TreeBuilder& tree, Problems& problems) {
  const SourceLocation position = ToPosition(event.start_mark);
  switch (event.type) {
    case YAML_SCALAR_EVENT:
      CheckTag(event.data.scalar.tag, position, problems);
      return tree.Scalar(ToScalar(event), ToString(event.data.scalar.anchor));
    case YAML_ALIAS_EVENT:
      return tree.Alias(ToString(event.data.alias.anchor), position);
    case YAML_SEQUENCE_START_EVENT:
      CheckTag(event.data.sequence_start.tag, position, problems);
      return tree.Open(Node::Kind::kList, position, ToString(event.data.sequence_start.anchor));
    case YAML_MAPPING_START_EVENT:
      CheckTag(event.data.mapping_start.tag, position, problems);
      return tree.Open(Node::Kind::kMap, position, ToString(event.data.mapping_start.anchor));
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
      return tree.Close();
    default:
      return true;
  }
}

}  // namespace

bool ParseYaml(std::string_view text, TreeBuilder& tree, Problems& problems) {
  yaml_parser_t parser;
  BH_CHECK(yaml_parser_initialize(&parser));
  const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> owner(&parser, yaml_parser_delete);
  yaml_parser_set_encoding(&parser, YAML_UTF8_ENCODING);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const yaml_char_t*>(text.data()),
                               text.size());
  bool complete = false;  // A document with content has ended.
  while (true) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) {
      ReportSyntax(parser, text, problems);
      return false;
    }
    const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> held(&event, yaml_event_delete);
    if (event.type == YAML_STREAM_END_EVENT) return true;
    if (event.type == YAML_DOCUMENT_START_EVENT || event.type == YAML_DOCUMENT_END_EVENT) {
      complete = tree.root()->kind != Node::Kind::kNull;
    } else if (!complete) {
      if (!Feed(event, tree, problems)) return false;
    } else if (event.type != YAML_SCALAR_EVENT || event.data.scalar.length > 0) {
      problems.Add(ToPosition(event.start_mark),
                   "a second document starts here; remove the --- before it, or split the file");
      return false;
    }
  }
}

}  // namespace bulkhead::topologies
