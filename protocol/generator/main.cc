// bulkhead-describe prints every operation's declaration as JSON, for write_clients.py.

#include "protocol/web/operations.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/json.h"
#include "protocol/wire/schema.h"

int main() {
  namespace wire = bulkhead::wire;
  std::vector<wire::OperationSchema> operations;
  wire::ForEachOperation<bulkhead::web::AllOperations>(
      [&]<class Op> { operations.push_back(wire::OperationSchema::Of<Op>()); });
  return std::puts(bulkhead::cli::ToJson(operations).c_str()) < 0 ? 1 : 0;
}
