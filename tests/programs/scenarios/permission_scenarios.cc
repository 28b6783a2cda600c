// Modes and owners, checked against the ids that the caller has at the time. They need root.
#include <grp.h>
#include <sys/fsuid.h>
#include <sys/xattr.h>

#include <cstdio>
#include <cstdlib>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

constexpr uid_t kUser = 61001;
constexpr uid_t kOther = 61002;
constexpr gid_t kGroup = 61003;

void Become(uid_t user) {
  CHECK(setgroups(0, nullptr) == 0 && setgid(user) == 0 && setuid(user) == 0);
}

mode_t ModeOf(const char* path) { return StatOf(path).st_mode & ALLPERMS; }

void IdsCountAtEachCall() {
  const int early = Create("secret", "root's");
  CHECK(fchmod(early, 0640) == 0 && fchown(early, 0, kGroup) == 0);
  CHECK(setgroups(0, nullptr) == 0 && seteuid(kUser) == 0);
  CHECK_FAILS(open("secret", O_RDONLY), EACCES);
  CHECK_FAILS(mkdir("new", 0755), EACCES);
  CHECK_FAILS(chmod("secret", 0666), EPERM);
  CHECK(ReadAt(early, 9, 0) == "root's");
  CHECK(access("secret", W_OK) == 0);
  CHECK_FAILS(faccessat(AT_FDCWD, "secret", R_OK, AT_EACCESS), EACCES);

  CHECK(seteuid(0) == 0 && setgroups(1, &kGroup) == 0 && seteuid(kUser) == 0);
  CHECK(Get("secret") == "root's");
  CHECK_FAILS(open("secret", O_WRONLY), EACCES);
  CHECK(seteuid(0) == 0 && chmod(".", 0777) == 0);
  setfsuid(kOther);
  Put("made", "");
  CHECK(StatOf("made").st_uid == kOther);
}

void FoldersMustBeSearchable() {
  CHECK(mkdir("closed", 0700) == 0 && mkdir("blind", 0711) == 0 && mkdir("listed", 0744) == 0);
  for (const char* path : {"closed/f", "blind/f", "listed/f"}) Put(path, "x");
  Become(kUser);
  CHECK_FAILS(access("closed/f", F_OK), EACCES);
  CHECK_FAILS(chdir("closed"), EACCES);
  CHECK(Get("blind/f") == "x");
  CHECK_FAILS(open("blind", O_RDONLY), EACCES);
  CHECK(open("listed", O_RDONLY) >= 0);
  CHECK_FAILS(open("listed/f", O_RDONLY), EACCES);
}

void StickyFoldersProtectOwners() {
  CHECK(chmod(".", 01777) == 0);
  CHECK(InChild([] {
          Become(kOther);
          Put("theirs", "");
        }) == 0);
  Become(kUser);
  Put("mine", "");
  CHECK_FAILS(unlink("theirs"), EPERM);
  CHECK_FAILS(rename("theirs", "taken"), EPERM);
  CHECK_FAILS(rename("mine", "theirs"), EPERM);
  CHECK(unlink("mine") == 0);
}

void SetgidFoldersPassOnTheirGroup() {
  CHECK(chown(".", 0, kGroup) == 0 && chmod(".", 02777) == 0);
  Become(kUser);
  umask(027);
  CHECK(open("file", O_CREAT | O_WRONLY, 02777) >= 0 && mkdir("folder", 0777) == 0);
  CHECK(StatOf("file").st_gid == kGroup && ModeOf("file") == 0750);
  CHECK(StatOf("folder").st_gid == kGroup && ModeOf("folder") == 02750);
}

void ChangesDropSetIdBits() {
  for (const char* path : {"written", "cut", "given"}) {
    Put(path, "x");
    CHECK(chmod(path, 06777) == 0);
  }
  CHECK(chown("given", kUser, kUser) == 0 && ModeOf("given") == 0777);
  Become(kUser);
  Write(open("written", O_WRONLY), "y");
  CHECK(truncate("cut", 0) == 0);
  CHECK(ModeOf("written") == 0777 && ModeOf("cut") == 0777);
  CHECK_FAILS(chown("given", kOther, -1), EPERM);
}

void TimesAndXattrsNeedRights() {
  Put("file", "");
  CHECK(chmod("file", 0666) == 0 && setxattr("file", "trusted.t", "1", 1, 0) == 0);
  Become(kUser);
  const timespec times[2] = {{1, 2}, {3, 4}};
  CHECK_FAILS(utimensat(AT_FDCWD, "file", times, 0), EPERM);
  CHECK(utimensat(AT_FDCWD, "file", nullptr, 0) == 0);
  CHECK(setxattr("file", "user.u", "2", 1, 0) == 0);
  CHECK_FAILS(setxattr("file", "trusted.t", "3", 1, 0), EPERM);
  char list[64];
  CHECK(listxattr("file", list, sizeof(list)) == sizeof("user.u"));
}

void AnotherUserForks() {
  CHECK(chmod(".", 0777) == 0);
  Become(kUser);
  CHECK(InChild([] { Put("forked", "1"); }) == 0);
  CHECK(StatOf("forked").st_uid == kUser);
}

}  // namespace

Scenarios PermissionScenarios() {
  return {SCENARIO(IdsCountAtEachCall),
          SCENARIO(FoldersMustBeSearchable),
          SCENARIO(StickyFoldersProtectOwners),
          SCENARIO(SetgidFoldersPassOnTheirGroup),
          SCENARIO(ChangesDropSetIdBits),
          SCENARIO(TimesAndXattrsNeedRights),
          SCENARIO(AnotherUserForks)};
}

}  // namespace evfs::scenario
