// The calls that the model makes. To add one, write a function that picks its arguments and passes
// the call to World::Compare(), and list it in its file's table.
//
// Pick arguments in separate statements: the order in which a call's arguments are evaluated is not
// fixed, and a seed must mean the same with every compiler.
#pragma once

#include <vector>

#include "tests/programs/model/world.h"

namespace evfs::model {

std::vector<Operation> NameOperations();
std::vector<Operation> DataOperations();
std::vector<Operation> DescriptorOperations();
std::vector<Operation> AttributeOperations();
std::vector<Operation> TransferOperations();
std::vector<Operation> AsyncOperations();
std::vector<Operation> SequenceOperations();
// Empty unless this process is root.
std::vector<Operation> PermissionOperations();

}  // namespace evfs::model
