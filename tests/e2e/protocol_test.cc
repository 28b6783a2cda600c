// Checks every state of the models in tests/spin, and that each planted mistake is caught.
#include <set>

#include "tests/support/volume_test.h"

namespace evfs::test {
namespace {

class ProtocolTest : public testing::TestWithParam<std::string> {
 protected:
  std::string model() const { return EVFS_SOURCE_DIR "/tests/spin/" + GetParam() + ".pml"; }

  Outcome Verify(const std::string& macro) const {
    const char* script = R"(spin -D"$1" -a "$0" && gcc -w -DSAFETY pan.c -o pan && ./pan -w22 -b)";
    return Execute(
        {.arguments = {"sh", "-c", script, model(), macro}, .directory = sandbox_.Path("")});
  }

 private:
  Sandbox sandbox_{"builtin"};
};
INSTANTIATE_TEST_SUITE_P(, ProtocolTest,
                         testing::Values("ring", "order", "epoch", "sleep", "doorbell", "arrival",
                                         "checkpoint", "free", "claim", "permit", "run", "extent",
                                         "store", "pin", "mend"),
                         [](const auto& model) { return model.param; });

TEST_P(ProtocolTest, Holds) {
  const Outcome outcome = Verify("INTACT");
  EXPECT_TRUE(Mentions(outcome, {"Full statespace search", "errors: 0\n"}));
  EXPECT_EQ(outcome.out.find("Search not completed"), std::string::npos) << outcome;
}

TEST_P(ProtocolTest, CatchesEachMistake) {
  const std::string text = ReadFile(model());
  std::set<std::string> mistakes;
  for (size_t at = 0; (at = text.find("BREAK_", at + 1)) != std::string::npos;) {
    mistakes.insert(text.substr(at, text.find_first_of(" )\n", at) - at));
  }
  mistakes.erase("BREAK_");
  ASSERT_FALSE(mistakes.empty());
  for (const std::string& mistake : mistakes) {
    const Outcome outcome = Verify(mistake);
    EXPECT_TRUE(Mentions(outcome, {"pan:1: assertion violated"}) ||
                Mentions(outcome, {"pan:1: invalid end state"}))
        << mistake << ": " << outcome;
  }
}

}  // namespace
}  // namespace evfs::test
