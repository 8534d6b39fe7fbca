#include "manual/setting.h"

TEST_CASE("distillation.md") {
  torch::manual_seed(0);
  torch::nn::Linear student_head(8, 50), teacher_head(torch::nn::LinearOptions(12, 50).bias(false));
  const auto student_hidden = torch::randn({2, 3, 8}), teacher_hidden = torch::randn({2, 3, 12});
  const auto attention_mask = torch::tensor({{1, 1, 1}, {1, 0, 0}});
#include "distillation/1.inc"
  const auto rows =
      torch::kl_div((student_head(student_hidden) / 2).log_softmax(-1),
                    (teacher_head(teacher_hidden) / 2).softmax(-1), at::Reduction::None);
  const auto expected = 4 * (rows.sum(-1) * attention_mask).sum() / 4;
  CHECK_CLOSE(plain, expected, 1e-5);
  CHECK_CLOSE(fused, expected, 1e-5);
}
