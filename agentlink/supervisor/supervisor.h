#pragma once

namespace bulkhead::supervisor {

// The hidden command `agentlink supervise ...`, given the program's own argc and argv. Only the
// broker runs it. Call it before anything else opens a descriptor or starts a thread.
int Main(int argc, char** argv);

}  // namespace bulkhead::supervisor
