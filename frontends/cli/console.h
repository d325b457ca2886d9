#pragma once

// What commands print for people: colours, tables, and a line of progress on stderr.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/control/reports.h"

namespace bulkhead::cli {

// The values are ANSI escape codes.
enum class Tone { kPlain = 0, kBold = 1, kFaint = 2, kBad = 31, kGood = 32, kWarning = 33 };

// Whether `fd` is a terminal that can do more than print lines.
bool IsCapableTerminal(int fd);

// Colours text, or leaves it alone.
class Style {
 public:
  // In colour on a terminal, unless NO_COLOR is set.
  static Style For(int fd);

  explicit Style(bool colour) : colour_(colour) {}

  bool colour() const { return colour_; }
  std::string Paint(Tone tone, std::string_view text) const;
  // Each `index` has a colour that differs from its neighbours'.
  std::string PaintNth(size_t index, std::string_view text) const;

 private:
  std::string Wrap(int code, std::string_view text) const;

  bool colour_;
};

// Stderr, with a line of progress at the bottom when it is a terminal. A failed write is ignored,
// since a session must be seen to its end even when nobody is watching.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { Progress(""); }

  const Style& style() const { return style_; }

  // Writes whole lines that are already safe for a terminal.
  void Write(std::string_view lines);
  // Writes any text. Lines after the first are indented, so that an agent's text cannot pass for
  // Bulkhead's own.
  void Say(std::string_view text, Tone tone = Tone::kPlain);
  // Replaces the line of progress with ASCII text, or with nothing.
  void Progress(std::string text);

 private:
  void Redraw(std::string_view lines, std::string progress);

  Style style_;
  bool terminal_;
  std::string progress_;
};

// Columns of text. Only the last may hold more than ASCII, or it will not line up.
class TextTable {
 public:
  struct Cell {
    std::string text;  // Any bytes. An empty cell shows as "-", so that awk counts it.
    Tone tone = Tone::kPlain;
  };

  explicit TextTable(const std::vector<std::string>& headings);

  void Add(std::vector<Cell> row);
  std::string Render(const Style& style) const;

 private:
  std::vector<size_t> widths_;
  std::vector<std::vector<Cell>> rows_;
};

// A size and an age, each as one word, so that awk finds the columns.
std::string SizeWord(uint64_t bytes);
std::string AgeWord(Instant since);

// Returns a table of how much of each budget is used, and a line for each budget that is spent.
std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style);

}  // namespace bulkhead::cli
