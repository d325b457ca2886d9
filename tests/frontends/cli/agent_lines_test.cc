#include "frontends/cli/agent_lines.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace bulkhead::cli {
namespace {

TEST(AgentLines, JoinsPiecesAndKeepsSourcesApart) {
  AgentLines lines{Style(false)};
  EXPECT_EQ(lines.Add("a", "stdout", "one\ntw"), "a | one\n");
  EXPECT_EQ(lines.Add("a", "stderr", "oops\r\n"), "a | oops\n");
  EXPECT_EQ(lines.Add("bob", "stdout", "\n"), "bob | \n");
  EXPECT_EQ(lines.Add("a", "stdout", "o\n"), "a | two\n");
  EXPECT_EQ(lines.FinishAll(), "");
}

TEST(AgentLines, JoinsACharacterThatComesInTwoPieces) {
  AgentLines lines{Style(false)};
  EXPECT_EQ(lines.Add("a", "stdout", "caf\xc3"), "");
  EXPECT_EQ(lines.Add("a", "stdout", "\xa9\n"), "a | café\n");
}

TEST(AgentLines, FinishesOneAgentsLinesOnly) {
  AgentLines lines{Style(false)};
  lines.Add("a", "stdout", "out");
  lines.Add("a", "stderr", "err");
  lines.Add("ab", "stdout", "other");
  EXPECT_EQ(lines.Finish("a"), "a | err\na | out\n");
  EXPECT_EQ(lines.FinishAll(), "ab | other\n");
}

TEST(AgentLines, SpellsOutWhatWouldDriveATerminal) {
  AgentLines lines{Style(false)};
  const std::string line = lines.Add("a", "stdout", "\x1b[2J\rb | forged\xff\n");
  EXPECT_EQ(line.find_first_of("\x1b\r\xff"), std::string::npos) << line;
  EXPECT_TRUE(line.starts_with("a | \\x1b[2J")) << line;
}

TEST(AgentLines, BreaksALongLineBetweenCharacters) {
  AgentLines lines{Style(false)};
  const std::string start(AgentLines::kLongestLine - 1, 'x');
  EXPECT_EQ(lines.Add("a", "stdout", start + "é"), "a | " + start + "\n");
  EXPECT_EQ(lines.FinishAll(), "a | é\n");
}

TEST(AgentLines, LeavesALineOfTheLongestLengthWhole) {
  AgentLines lines{Style(false)};
  const std::string line(AgentLines::kLongestLine, 'x');
  EXPECT_EQ(lines.Add("a", "stdout", line), "");
  EXPECT_EQ(lines.Add("a", "stdout", "\n"), "a | " + line + "\n");
}

TEST(AgentLines, BreaksALineOfStrayBytes) {
  AgentLines lines{Style(false)};
  const std::string bytes(3 * AgentLines::kLongestLine + 1, '\x80');
  EXPECT_EQ(std::ranges::count(lines.Add("a", "stdout", bytes), '\n'), 3);
}

TEST(AgentLines, LinesUpColouredNames) {
  AgentLines lines{Style(true)};
  lines.Expect("planner");
  EXPECT_EQ(lines.Add("a", "stdout", "hi\n"), "\x1b[36ma       |\x1b[0m hi\n");
}

}  // namespace
}  // namespace bulkhead::cli
