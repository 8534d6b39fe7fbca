#include <thaw/analysis/eigen.h>

#include "support/testing.h"

TEST_CASE("a matrix view follows the tensor's strides") {
  const auto base = torch::arange(30, torch::kFloat32).reshape({5, 6});
  for (const auto& tensor : {base, base.t(), base.slice(0, 1, 5, 2).slice(1, 1, 6, 3),
                             base[2].expand({4, 6}), base.slice(0, 0, 0)}) {
    const auto view = thaw::as_matrix<const float>(tensor);
    REQUIRE(view.rows() == tensor.size(0));
    REQUIRE(view.cols() == tensor.size(1));
    CHECK(view.data() == tensor.const_data_ptr());
    Eigen::MatrixXf copy = view;
    CHECK_SAME(thaw::as_tensor(copy), tensor);
  }
}

TEST_CASE("writes through a view reach the tensor") {
  const auto tensor = torch::zeros({2, 3}, torch::kFloat64);
  auto matrix = thaw::as_matrix<double>(tensor);
  matrix.row(0).setConstant(1);
  thaw::as_vector<double>(tensor.select(1, 2)) = Eigen::Vector2d(7, 8);
  CHECK_SAME(tensor, torch::tensor({{1, 1, 7}, {0, 0, 8}}).to(torch::kFloat64));

  const auto other = torch::ones({3, 2}, torch::kFloat64).t();
  matrix = thaw::as_matrix<double>(other);
  CHECK_SAME(tensor, other);
}

TEST_CASE("a view keeps a temporary tensor's memory") {
  const auto view = thaw::as_vector<int64_t>(torch::arange(1000));
  const auto overwrites_freed_memory = torch::zeros({1000}, torch::kInt64);
  CHECK(view.sum() == 499500);
}

TEST_CASE("a tensor views a matrix, a block, a row or a transpose") {
  Eigen::MatrixXf matrix{{1, 2, 3}, {4, 5, 6}};
  const auto values = torch::arange(1, 7, torch::kFloat32).reshape({2, 3});
  CHECK_SAME(thaw::as_tensor(matrix), values);
  CHECK_SAME(thaw::as_tensor(matrix.transpose()), values.t());
  CHECK_SAME(thaw::as_tensor(matrix.rightCols(2)), values.slice(1, 1));
  CHECK_SAME(thaw::as_tensor(matrix.row(1)), values[1]);
  CHECK_SAME(thaw::as_tensor(thaw::as_matrix<float>(values.t())), values.t());
  thaw::as_tensor(matrix.col(2)).neg_();
  CHECK(matrix(1, 2) == -6);
}

TEST_CASE("what cannot be viewed is refused") {
  const auto ones = torch::ones({3, 3});
  CHECK_FAILS(thaw::as_matrix<float>({}), "undefined");
  CHECK_FAILS(thaw::as_matrix<double>(ones), "holds Float, not Double");
  CHECK_FAILS(thaw::as_vector<float>(ones), "shape [3, 3], but the view needs rank 1");
  CHECK_FAILS(thaw::as_matrix<float>(ones.to(torch::kMeta)), "is on meta");
  CHECK_FAILS(thaw::as_matrix<float>(ones.to_sparse()), "not dense");
  CHECK_FAILS(thaw::as_matrix<const float>(torch::_neg_view(ones)), "resolve_neg");
  CHECK_FAILS(thaw::as_matrix<const float>(torch::_efficientzerotensor({2, 2})), "no memory");
  CHECK_FAILS(thaw::as_matrix<float>(ones[0].expand({2, 3})), "share memory");
  CHECK_FAILS(thaw::as_matrix<float>(ones.flatten().unfold(0, 3, 2)), "share memory");

  const auto weight = torch::ones({2, 2}, torch::requires_grad());
  CHECK_FAILS(thaw::as_matrix<float>(weight), "requires a gradient");
  CHECK(thaw::as_matrix<const float>(weight).sum() == 4);

  std::array<float, 3> memory{};
  using Backwards = Eigen::Map<Eigen::VectorXf, Eigen::Unaligned, Eigen::InnerStride<>>;
  CHECK_FAILS(thaw::as_tensor(Backwards(&memory[2], 3, Eigen::InnerStride<>(-1))), "negative");
}
