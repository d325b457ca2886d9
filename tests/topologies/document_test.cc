#include <iconv.h>
#include <rapidcheck.h>

#include "base/text.h"
#include "tests/topologies/reading.h"

namespace bulkhead::topologies {
namespace {

using testing::HasSubstr;
using Env = std::map<std::string, std::string>;

const std::string kText = "agents:\n  a:\n    run: |\n      echo é\n      echo 😀\n  b: {}\n";

std::string Encode(std::string text, const char* encoding) {
  std::string encoded(text.size() * 4, '\0');
  char* in = text.data();
  char* out = encoded.data();
  size_t in_left = text.size();
  size_t out_left = encoded.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  EXPECT_EQ(iconv(converter, &in, &in_left, &out, &out_left), 0);
  iconv_close(converter);
  return encoded.substr(0, encoded.size() - out_left);
}

TEST(Document, ReadsTheSameHoweverItWasSaved) {
  for (const std::string line_end : {"\n", "\r\n", "\r"}) {
    std::string text;
    for (const char c : kText) text += c == '\n' ? line_end : std::string(1, c);
    for (const char* encoding : {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"}) {
      for (const char* mark : {"", "\xef\xbb\xbf"}) {
        EXPECT_EQ(Good(Encode(mark + text, encoding)), Good(kText)) << encoding;
        EXPECT_THAT(Bad(Encode(mark + text + "x: 1", encoding)), testing::StartsWith("7:1: "));
      }
    }
  }
  EXPECT_EQ(Good("# caf\xe9\n---\n" + kText + "---\n"), Good(kText));
}

TEST(Document, ReadsJsonThatIsNotYaml) {
  EXPECT_EQ(Good("{\n\t\"agents\":{\"a\":{\"run\":\"echo \\u00e9\\necho \\ud83d\\ude00\\n\"},"
                 "\"b\":null}}"),
            Good(kText));
  EXPECT_THAT(Bad("{\"agents\": {\"a\": {\"run\": \"\\ud83d\\ude00\\\"\", \"attempts\": 2.0}},\n"
                  "\t\"links\": [\"a -> zed\"]}"),
              testing::StartsWith("2:18: unknown name \"zed\""));
  EXPECT_THAT(Read(SourceOf("{\"agents\":\n [\"a\" \"b\"]}", "/t.json"), {}).error().message,
              testing::StartsWith("/t.json:2:9: invalid JSON: unexpected string"));
}

TEST(Document, KeepsTheSpellingOfEnvValues) {
  const Env expected = {{"A", "1.10"}, {"B", "true"}, {"C", "1e3"}, {"D", ""}};
  EXPECT_EQ(Good("agents: {a: {env: {A: 1.10, B: true, C: 1e3, D: ''}}}").agents[0].env, expected);
  EXPECT_EQ(Good(R"({"agents":{"a":{"env":{"A":1.10,"B":true,"C":1e3,"D":""}}}})").agents[0].env,
            expected);
  EXPECT_EQ(Good("agents: {a: {env: {NO: yes, N: 010, S: !!str null}}}").agents[0].env,
            (Env{{"NO", "yes"}, {"N", "010"}, {"S", "null"}}));
}

TEST(Document, ResolvesAnchorsAndMergeKeys) {
  EXPECT_EQ(Good("agents:\n"
                 "  a: &a {run: &run x, attempts: 1}\n"
                 "  b: &b {attempts: 2, fresh: true, run: *run}\n"
                 "  c: {run: y, <<: [*a, *b]}\n"
                 "  d: {<<: *b, fresh: false}\n"),
            Good("agents:\n"
                 "  a: {run: x, attempts: 1}\n"
                 "  b: {run: x, attempts: 2, fresh: true}\n"
                 "  c: {run: y, attempts: 1, fresh: true}\n"
                 "  d: {run: x, attempts: 2}\n"));
}

TEST(Document, RefusesWhatYamlWouldMisread) {
  ExpectRefused({
      {"agents:\n\ta: {}", "2:1: YAML does not allow a tab here"},
      {"agents:\n  a:\n    run: x\n\tfresh: true", "4:1: YAML does not allow a tab here"},
      {"agents:\n  a:\n  a:", "3:3: duplicate key \"a\"; the first is on line 2"},
      {"{\"agents\": [\"a\"],\n \"agents\": []}", "2:2: duplicate key \"agents\""},
      {"name:\xc2\xa0x\nagents: [a]", "1:6: this is a no-break space"},
      {"name:\xc2\xa0x\n# Mine\n\nagents: [a]", "1:6: this is a no-break space"},
      {"agents: [a]\n---\nagents: [b]", "3:1: a second document"},
      {"agents: &x {a: *x}", "1:16: the alias *x is inside"},
      {"agents: {a: &base {}, b: *bsae}", "1:26: no anchor &bsae comes before this alias (did"},
      {"agents: {a: {<<: 1}}", "1:14: << takes a map"},
      {"agents: {[a]: 1, b: }", "1:10: a key cannot be a list"},
      {"agents:\n  a:\n    run: ! grep x", "3:10: unknown tag \"!\"; quote"},
      {"agents: {a: {run: caf\xe9}}", "1:19: \"caf\xef\xbf\xbd\" is in an unknown encoding"},
      {"agents: [a]\n#\x01", "2:2: control characters are not allowed"},
      {"agents: " + std::string(100'000, '['), "1:72: lists and maps are nested more than 64"},
  });
  EXPECT_THAT(Bad("name: 'x\nagents: [a]\n"), HasSubstr("from line 1; close the quote"));
  EXPECT_THAT(Bad("agents: {a: {files: [*.py]}}"), HasSubstr("quote text that starts with *"));
  EXPECT_THAT(Bad("agents:\n a:\n  run: echo a: b"), HasSubstr("quote text that contains"));
  EXPECT_THAT(Bad("```yaml\nagents: [a]\n```"), HasSubstr("remove the Markdown fence"));
  EXPECT_THAT(Bad("{agents: [a]} junk"), testing::StartsWith("1:15: "));
}

TEST(Document, RefusesAnAliasBombAtItsLine) {
  std::string wide = "- &a0 x\n";
  std::string deep = wide;
  for (int i = 1; i < 100; ++i) {
    const std::string alias = "*a" + std::to_string(i - 1) + ",";
    wide += "- &a" + std::to_string(i) + " [" + alias + alias + alias + alias + "]\n";
    deep += "- &a" + std::to_string(i) + " [" + alias + "]\n";
  }
  EXPECT_THAT(Bad(wide), testing::MatchesRegex("12:9: aliases expand the file to more .*"));
  EXPECT_THAT(Bad(deep), testing::MatchesRegex("65:[0-9]+: aliases nest .*"));
}

template <class Property>
void ExpectAlways(Property property) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = 3000;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << result;
}

size_t Below(size_t bound) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, bound)); }

template <class T>
const T& OneOf(const std::vector<T>& choices) {
  return choices[Below(choices.size())];
}

TEST(Property, AChainIsItsArrowsHoweverItIsSpaced) {
  ExpectAlways([] {
    const std::vector<std::string> names = {"a", "a-", "b--", "c-d", "E_1"};
    const std::vector<std::string> spaces = {"", " ", "   ", "\t"};
    const std::string head = "agents: [" + Join(names) + "]\nlinks:\n";
    std::string last = OneOf(names);
    std::string chain = "- " + last;
    std::string arrows;
    for (size_t count = 1 + Below(5); count > 0; --count) {
      const std::string& next = OneOf(names);
      const bool both = Below(2) == 0;
      chain += OneOf(spaces) + (both ? "<->" : "->") + OneOf(spaces) + next;
      arrows += "- {from: " + last + ", to: " + next + "}\n";
      if (both) arrows += "- {from: " + next + ", to: " + last + "}\n";
      last = next;
    }
    return Good(head + chain) == Good(head + arrows);
  });
}

TEST(Property, ADamagedFileIsReadOrRefusedWithPositions) {
  ExpectAlways([] {
    std::string text = OneOf<std::string>(
        {"defaults: &d {env: {A: 1}, files: [x, {from: ~/y, to: z/}]}\nagents:\n  a: {<<: *d}\n"
         "  b: {replicas: 1..2, mounts: [{from: ., to: /m}]}\nlinks: [a <-> b -> a]\n",
         R"({"agents": {"a": {"run": ["x\"", 1.5e3, true], "fresh": null}}, "links": ["a->a"]})"});
    for (size_t edits = 1 + Below(3); edits > 0; --edits) {
      text.replace(
          Below(text.size()), Below(4),
          OneOf<std::string>({"", "\"", "\\", "*d", "&d ", "[", "}", "\n", "\t", "->", "..", "/",
                              ": ", ",", "\xff", "\x1b", std::string(1, '\0')}));
    }
    const std::string problems = Bad(text);
    return problems == "accepted" ||
           testing::Value(problems, testing::MatchesRegex("([0-9]+:[0-9]+: [^\x1b\n]+(\n|$))+"));
  });
}

}  // namespace
}  // namespace bulkhead::topologies
