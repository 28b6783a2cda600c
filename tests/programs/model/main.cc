// The model test: makes the same random calls in two directories, and fails if they ever differ.
//
//   model run SUBJECT REFERENCE GROUPS SEED STEPS THREADS
//   model compare SUBJECT REFERENCE GROUPS
//
// Both paths are absolute. GROUPS is a list such as "core,names", or "all". Thread N works in a new
// folder named SEED+N, with that seed, so several runs can share the two directories at once.
#include <sys/stat.h>

#include <cstdio>
#include <thread>

#include "tests/programs/model/operations.h"
#include "tests/programs/model/tree.h"

namespace evfs::model {
namespace {

bool Selects(const std::string& groups, std::string_view group) {
  return groups == "all" ||
         ("," + groups + ",").find(fmt::format(",{},", group)) != std::string::npos;
}

struct Plan {
  std::string subject;
  std::string reference;
  std::string groups;
};

std::vector<Operation> SelectOperations(const std::string& groups) {
  std::vector<Operation> selected;
  for (const auto& table :
       {NameOperations(), DataOperations(), DescriptorOperations(), AttributeOperations(),
        TransferOperations(), AsyncOperations(), SequenceOperations(), PermissionOperations()}) {
    for (const Operation& operation : table) {
      if (Selects(groups, operation.group)) selected.push_back(operation);
    }
  }
  return selected;
}

void Explore(const Plan& plan, uint64_t seed, int steps, bool alone) {
  const std::string subject = fmt::format("{}/{}", plan.subject, seed);
  const std::string reference = fmt::format("{}/{}", plan.reference, seed);
  for (const std::string& root : {subject, reference}) {
    if (mkdir(root.c_str(), 0755) == 0) continue;
    std::perror(root.c_str());
    _Exit(1);
  }
  World world(subject, reference, seed, SelectOperations(plan.groups), alone);
  world.Run(steps);
  world.Finish();
  const std::string difference = CompareTrees(subject, reference, Selects(plan.groups, "xattrs"));
  if (!difference.empty()) world.Fail(difference);
}

int Run(const Plan& plan, uint64_t seed, int steps, int thread_count) {
  std::vector<std::thread> threads;
  for (int i = 1; i < thread_count; ++i)
    threads.emplace_back(Explore, plan, seed + i, steps, false);
  Explore(plan, seed, steps, thread_count == 1);
  for (std::thread& thread : threads) thread.join();
  return 0;
}

// The two tops were made by others, so only what is in them is compared.
int Compare(const Plan& plan) {
  const std::vector<std::string> names = SortedNames(plan.reference);
  std::string difference = names.empty() ? "there is nothing to compare" : "";
  if (SortedNames(plan.subject) != names) difference = "the top folders hold different names";
  for (const std::string& name : names) {
    if (!difference.empty()) break;
    difference = CompareTrees(plan.subject + "/" + name, plan.reference + "/" + name,
                              Selects(plan.groups, "xattrs"));
  }
  if (difference.empty()) return 0;
  fmt::print(stderr, "MISMATCH: {}\n", difference);
  return 1;
}

int Main(const std::vector<std::string>& words) {
  const bool run = words.size() == 7 && words[0] == "run" && Selects(words[3], "core");
  if (!run && (words.size() != 4 || words[0] != "compare")) {
    fmt::print(stderr,
               "usage: model run SUBJECT REFERENCE core[,GROUP...]|all SEED STEPS THREADS\n"
               "       model compare SUBJECT REFERENCE GROUPS\n");
    return 2;
  }
  const Plan plan{.subject = words[1], .reference = words[2], .groups = words[3]};
  umask(022);
  AdaptToReference(plan.reference);
  return run ? Run(plan, std::stoull(words[4]), std::stoi(words[5]), std::stoi(words[6]))
             : Compare(plan);
}

}  // namespace
}  // namespace evfs::model

int main(int argc, char** argv) { return evfs::model::Main({argv + 1, argv + argc}); }
