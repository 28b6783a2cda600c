// Comparing whole trees.
#pragma once

#include <string>
#include <vector>

#include "tests/programs/model/observation.h"

namespace evfs::model {

// The names and values of those in the "user" namespace.
Observation ExtendedAttributes(const std::string& path);

// Without "." and "..".
std::vector<std::string> SortedNames(const std::string& directory);

// The first difference in names, attributes, link targets or content. Empty if there is none.
std::string CompareTrees(const std::string& subject, const std::string& reference,
                         bool with_xattrs);

}  // namespace evfs::model
