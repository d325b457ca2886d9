#pragma once

// Prints budgets, for the commands `budget` and `ps`.

#include <span>

#include "frontends/cli/console.h"
#include "protocol/control/reports.h"

namespace bulkhead::cli {

// Returns a table of how much of each budget is used, and a line for each budget that is spent.
std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style);

}  // namespace bulkhead::cli
