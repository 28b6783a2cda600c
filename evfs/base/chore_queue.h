#pragma once

#include <coroutine>
#include <vector>

namespace evfs {

// The tasks that wait for a LaterTurn. Each thread has one. Pollers that share a thread, as in the
// simulation, each set their own, and null afterwards.
using ChoreQueue = std::vector<std::coroutine_handle<>>;
void SetChoreQueue(ChoreQueue* queue);

}  // namespace evfs
