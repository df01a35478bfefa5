#include "core/base/machine.h"

#include "tests/format/scratch_folder.h"

namespace modelrun::testing {
namespace {

Quotas quotas_with(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    overwrite(root / name, text);
  }
  return read_quotas(root / "");
}

TEST(Quotas, OfAContainer) {
  const Quotas quotas = quotas_with({{"proc/self/cgroup", "0::/\n"},
                                     {"sys/fs/cgroup/cpu.max", "150000 100000\n"},
                                     {"sys/fs/cgroup/memory.max", "4096\n"}});
  EXPECT_EQ(quotas.cores, 2);
  EXPECT_EQ(quotas.memory_bytes, 4096);
}

TEST(Quotas, OfAServiceAreTheTightestOnItsWay) {
  const Quotas quotas = quotas_with({{"proc/self/cgroup", "0::/slice/service\n"},
                                     {"sys/fs/cgroup/slice/cpu.max", "300000 100000\n"},
                                     {"sys/fs/cgroup/slice/memory.max", "max\n"},
                                     {"sys/fs/cgroup/slice/service/cpu.max", "800000 100000\n"}});
  EXPECT_EQ(quotas.cores, 3);
  EXPECT_EQ(quotas.memory_bytes, std::nullopt);
}

TEST(Quotas, UnderVersion1) {
  const Quotas quotas = quotas_with({{"proc/self/cgroup", "5:pids:/a\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n"},
                                     {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                     {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                     {"sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"}});
  EXPECT_EQ(quotas.cores, 1);
  EXPECT_EQ(quotas.memory_bytes, 8192);
}

TEST(Quotas, MayBeAbsent) {
  EXPECT_EQ(quotas_with({}).cores, std::nullopt);
  EXPECT_EQ(quotas_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}).cores,
            std::nullopt);
}

}  // namespace
}  // namespace modelrun::testing
