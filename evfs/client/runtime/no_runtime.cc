// Keeps the C++ runtime out of the library. Its start-up calls malloc, which may not be ready.

#include <cstdlib>
#include <string_view>

#include "evfs/base/text.h"
#include "evfs/client/runtime/complaints.h"

// What std::string_view calls for a position past its end.
[[gnu::used]] void std::__throw_out_of_range_fmt(const char* format, ...) {
  evfs::Complain("internal error in the library: ", format);
  abort();
}
