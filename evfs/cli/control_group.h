#pragma once

namespace evfs::cli {

// systemd ends all that is in a unit's control group with the unit. If this process is in one, and
// may, it moves to a group beside that, where the slice's limits still hold.
void LeaveServiceGroup();

}  // namespace evfs::cli
