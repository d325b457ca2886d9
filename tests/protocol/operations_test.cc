// Checks on the declarations, which the compiler cannot make.

#include <gmock/gmock.h>

#include <set>

#include "protocol/web/operations.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/schema.h"

namespace bulkhead::wire {
namespace {

template <class List>
std::vector<Operation> OperationsIn() {
  std::vector<Operation> operations;
  ForEachOperation<List>([&]<class Op> { operations.push_back(Op::kOp); });
  return operations;
}

TEST(Operations, AnAgentsSocketServesJustThoseDeclaredForAgents) {
  std::set<std::string_view> served;
  for (const Operation& op : OperationsIn<std::tuple<AgentCall, ArtifactCall>>()) {
    served.insert(op.name);
  }
  std::set<std::string_view> names;
  for (const Operation& op : OperationsIn<control::OperatorCalls>()) {
    EXPECT_TRUE(names.insert(op.name).second) << op.name << " is declared twice";
    EXPECT_EQ(op.callers, served.contains(op.name) ? CalledBy::kAgents : CalledBy::kOperator)
        << op.name;
  }
}

TEST(Operations, EachRouteAndLibraryMethodHasASummary) {
  for (const Operation& op : OperationsIn<web::AllOperations>()) {
    const bool is_published = op.route.method != HttpMethod::kNone || !op.method.name.empty();
    EXPECT_FALSE(is_published && op.summary.empty()) << op.name;
  }
}

TEST(Schemas, HaveEachFieldsKeyTypeDefaultAndNote) {
  const Schema mint = SchemaOf(web::MintToken());
  ASSERT_EQ(mint.parts.size(), 5U);
  const Schema& grants = mint.parts[2];
  EXPECT_EQ(grants.kind, ValueKind::kList);
  EXPECT_THAT(grants.parts.at(0).note.choices, testing::Contains("trace"));
  const Schema& ttl = mint.parts[4];
  EXPECT_EQ(ttl.note.key, "ttl_ms");
  EXPECT_EQ(ttl.kind, ValueKind::kDuration);
  EXPECT_EQ(*Decode<Duration>(ttl.initial->packed()), std::chrono::hours(1));
  EXPECT_EQ(ttl.note.least, 1U);

  const Schema last = SchemaOf(Send()).parts.back();
  EXPECT_EQ(last.note.key, "template");
  EXPECT_TRUE(last.optional && !last.initial);
  EXPECT_EQ(SchemaOf(Peer().templates).kind, ValueKind::kList);
}

}  // namespace
}  // namespace bulkhead::wire
