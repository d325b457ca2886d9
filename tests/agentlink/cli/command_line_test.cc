#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/cli/parser.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;
using testing::ElementsAre;
using testing::HasSubstr;
using wire::Body;
using Words = std::vector<std::string>;

Result<Arguments> ParseSend(const Words& words) {
  return Parse({.parameters = {P::Positional("TO", ""), P::Positional("BODY", "").Optional(),
                               P::Option("--attach", "PATH", "").Repeated(),
                               P::Option("--set", "KEY VALUE", "").Repeated(),
                               P::Option("--key", "K", ""), P::Flag("-j,--json", "")}},
               words);
}

Result<Arguments> ParseExec(const Words& words) {
  return Parse({.parameters = {P::Positional("AGENT", "").Optional(), P::Flag("--cd", ""),
                               P::Trailing("CMD", "")}},
               words);
}

TEST(Parser, TakesOptionsAnywhere) {
  const Arguments arguments =
      *ParseSend({"--attach", "a", "coder", "-j", "hi", "--attach=b", "--set", "k", "-1"});
  EXPECT_EQ(arguments.Text("TO"), "coder");
  EXPECT_EQ(arguments.Text("BODY"), "hi");
  EXPECT_THAT(arguments.List("--attach"), ElementsAre("a", "b"));
  EXPECT_THAT(arguments.List("--set"), ElementsAre("k", "-1"));
  EXPECT_TRUE(arguments.Has("--json"));
  EXPECT_FALSE(arguments.Has("--key"));
}

TEST(Parser, LeavesEveryTextAsItIs) {
  for (const std::string text : {"", "-", "-5", "- item", "--- title", "[1,2]", "[[11]]", "[]",
                                 "{}", "++", "%%", "a b\n", "/x", "a=b"}) {
    const Result<Arguments> arguments =
        ParseSend({"coder", text, "--key", text, "--set", text, text});
    ASSERT_TRUE(arguments) << text << ": " << arguments.error().message;
    EXPECT_EQ(arguments->Find("BODY"), text);
    EXPECT_EQ(arguments->Find("--key"), text);
    EXPECT_THAT(arguments->List("--set"), ElementsAre(text, text));
  }
  for (const std::string text : {"--json", "--help", "-x", "--"}) {
    EXPECT_EQ(ParseSend({"coder", "--", text})->Find("BODY"), text);
  }
}

TEST(Parser, GivesACommandAllThatFollowsTheDashes) {
  const Arguments arguments = *ParseExec({"--cd", "--", "git", "--help", "--", "--cd"});
  EXPECT_FALSE(arguments.Has("AGENT"));
  EXPECT_THAT(arguments.List("CMD"), ElementsAre("git", "--help", "--", "--cd"));
  EXPECT_THAT(ParseExec({"coder", "ls", "/"})->List("CMD"), ElementsAre("ls", "/"));
  EXPECT_EQ(ParseExec({"coder", "--"}).error().message, "CMD is missing");
}

TEST(Parser, NamesWhatIsWrong) {
  const auto complaint = [](const Words& words) { return ParseSend(words).error().message; };
  EXPECT_EQ(complaint({}), "TO is missing");
  EXPECT_THAT(complaint({"a", "b", "c"}), HasSubstr("unexpected argument \"c\""));
  EXPECT_THAT(complaint({"a", "--atach", "x"}), HasSubstr("did you mean --attach"));
  EXPECT_THAT(complaint({"a", "-zzz"}), HasSubstr("put -- before"));
  EXPECT_EQ(complaint({"a", "--set", "k"}), "--set must be followed by KEY VALUE");
  EXPECT_EQ(complaint({"a", "--key", "1", "--key", "2"}), "--key is given more than once");
  EXPECT_EQ(complaint({"--key=", "a", "b"}), "--key must be followed by K");
  EXPECT_EQ(complaint({"a", "--json=no"}), "--json takes no value");
  EXPECT_TRUE(ParseSend({"--help"})->Has("--help"));
}

TEST(Json, RoundTripsBinaryOfEveryLengthAsBase64) {
  const std::map<std::string, std::string> cases = {
      {"", ""}, {"\xff", "/w=="}, {"\xff\xfe", "//4="}, {"foo", "Zm9v"}, {"foob", "Zm9vYg=="}};
  for (const auto& [bytes, base64] : cases) {
    const std::string json = ToJson(wire::Send{.to = "a", .body = Body::Binary(bytes)});
    EXPECT_EQ(json, R"({"to":"a","body_base64":")" + base64 + R"(","artifacts":[]})");
    EXPECT_EQ(wire::Decode<wire::Send>(*JsonToPacked(json))->body, Body::Binary(bytes));
  }
}

TEST(Json, LeavesTheInsideOfABodyAlone) {
  const std::string json = R"({"body":{"body_base64":"!","list":[null,true,-3,1.5,"é"]}})";
  EXPECT_EQ(PackedToJson(*JsonToPacked(json)), json);
  EXPECT_EQ(BodyText(Body::Packed("\x81\xa1k\xc4\x01x")), "{\"k\":\"eA==\"}\n");
}

TEST(Json, CannotDriveATerminal) {
  EXPECT_EQ(ValueToJson(Body::Of("\x1b[2J\x7f\xc2\x9b")), R"("\u001b[2J\u007f\u009b")");
}

TEST(Json, RefusesBadInput) {
  EXPECT_THAT(JsonToPacked("{\"a\": ").error().message, HasSubstr("column 7"));
  EXPECT_THAT(JsonToPacked(R"({"body_base64": "*"})").error().message, HasSubstr("base64"));
  EXPECT_FALSE(JsonToPacked(std::string(100'000, '[') + std::string(100'000, ']')));
}

TEST(DescribeFailure, GivesTheExitCodeOnce) {
  wire::Reply reply{.id = {1}, .from = "coder", .exit_code = 3, .error = "no disk"};
  EXPECT_EQ(DescribeFailure(reply), "m0-1 to coder failed: exited with code 3: no disk");
  reply.error = "make exited with code 3";
  EXPECT_EQ(DescribeFailure(reply), "m0-1 to coder failed: make exited with code 3");
}

}  // namespace
}  // namespace bulkhead::cli
