#include <thaw/core/tree.h>
#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>

#include "support/testing.h"

namespace {

using Sizes = std::vector<int64_t>;
using ModulePtr = std::shared_ptr<torch::nn::Module>;

/// A module with its type erased, so that the checks are compiled once and not for every twin.
struct Specimen {
  ModulePtr module;
  std::function<thaw::Tensors()> forward;
  std::function<thaw::Tensors()> forward_as_any;
};

template <class Holder, class... Inputs>
Specimen specimen(Holder holder, const Inputs&... inputs) {
  using Result = decltype(holder(inputs...));
  const auto flatten = [](Result result) { return thaw::detail::collect_tensors(result); };
  return {holder.ptr(), [=]() mutable { return flatten(holder(inputs...)); },
          [=] { return flatten(torch::nn::AnyModule(holder).forward<Result>(inputs...)); }};
}

void check_twin(const ModulePtr& stock, const std::function<at::Tensor()>& stock_forward,
                const Specimen& twin) {
  INFO(stock->name());
  CHECK(twin.module->name() == stock->name());
  CHECK(c10::str(*twin.module) == c10::str(*stock));
  CHECK(twin.module->named_parameters().keys() == stock->named_parameters().keys());
  CHECK(twin.module->named_buffers().keys() == stock->named_buffers().keys());

  std::stringstream file;
  torch::save(stock, file);
  auto loaded = twin.module;
  torch::load(loaded, file);
  const auto seeded = [](const auto& forward) {
    torch::manual_seed(3);
    return forward();
  };
  const auto expected = seeded(stock_forward);
  CHECK_SAME(seeded(twin.forward).at(0), expected);

  const auto handle = thaw::on_output(twin.module, "",
                                      [](const thaw::Call&, const at::Tensor& y) { return y + 1; });
  CHECK_SAME(seeded(twin.forward).at(0), expected + 1);
  CHECK_SAME(seeded(twin.forward_as_any).at(0), expected + 1);

  const auto clone = twin.module->clone();
  const auto& cloned = *clone;
  const auto& original = *twin.module;
  CHECK(typeid(cloned) == typeid(original));
  CHECK(c10::str(cloned) == c10::str(*stock->clone()));
  CHECK_FALSE(thaw::is_hooked(dynamic_cast<const thaw::detail::HookOwner&>(cloned)));
}

template <class Stock, class Twin, class... Inputs>
void compare(Stock stock, const Twin& twin, const Inputs&... inputs) {
  const auto forward = [&] {
    auto result = stock(inputs...);
    return thaw::detail::collect_tensors(result).at(0);
  };
  check_twin(stock.ptr(), forward, specimen(twin, inputs...));
}

}  // namespace

#define TWIN(Name, arguments, ...) \
  compare(torch::nn::Name arguments, thaw::nn::Name arguments, __VA_ARGS__)

TEST_CASE("every twin behaves as its stock module does, and is hookable") {
  torch::manual_seed(0);
  const auto x0 = torch::rand({2, 4});
  const auto x1 = torch::rand({2, 4, 6});
  const auto x2 = torch::rand({2, 4, 6, 6});
  const auto x3 = torch::rand({2, 4, 4, 4, 4});
  const auto ids = torch::tensor({1, 2});
  TWIN(Identity, (), x2);
  TWIN(Flatten, (), x2);
  TWIN(ELU, (), x2);
  TWIN(SELU, (), x2);
  TWIN(Hardshrink, (), x2);
  TWIN(Hardtanh, (), x2);
  TWIN(LeakyReLU, (), x2);
  TWIN(LogSigmoid, (), x2);
  TWIN(Softmax2d, (), x2);
  TWIN(PReLU, (), x2);
  TWIN(ReLU, (), x2);
  TWIN(ReLU6, (), x2);
  TWIN(RReLU, (), x2);
  TWIN(CELU, (), x2);
  TWIN(GLU, (), x2);
  TWIN(GELU, (), x2);
  TWIN(SiLU, (), x2);
  TWIN(Mish, (), x2);
  TWIN(Sigmoid, (), x2);
  TWIN(Softplus, (), x2);
  TWIN(Softshrink, (), x2);
  TWIN(Softsign, (), x2);
  TWIN(Tanh, (), x2);
  TWIN(Tanhshrink, (), x2);
  TWIN(Dropout, (), x2);
  TWIN(Dropout2d, (), x2);
  TWIN(AlphaDropout, (), x2);
  TWIN(FeatureAlphaDropout, (), x2);
  TWIN(Dropout3d, (), x3);
  TWIN(Softmax, (1), x0);
  TWIN(Softmin, (1), x0);
  TWIN(LogSoftmax, (1), x0);
  TWIN(Threshold, (0.1, 2.0), x0);
  TWIN(Linear, (4, 3), x0);
  TWIN(Bilinear, (4, 4, 3), x0, x0);
  TWIN(Unflatten, (1, Sizes{2, 2}), x0);
  TWIN(Functional, (torch::relu), x0);
  TWIN(AdaptiveLogSoftmaxWithLoss,
       (torch::nn::AdaptiveLogSoftmaxWithLossOptions(4, 4, {2}).div_value(2)), x0, ids);
  TWIN(Conv1d, (4, 3, 2), x1);
  TWIN(ConvTranspose1d, (4, 3, 2), x1);
  TWIN(BatchNorm1d, (4), x1);
  TWIN(InstanceNorm1d, (4), x1);
  TWIN(AvgPool1d, (2), x1);
  TWIN(MaxPool1d, (2), x1);
  TWIN(AdaptiveMaxPool1d, (2), x1);
  TWIN(AdaptiveAvgPool1d, (2), x1);
  TWIN(MaxUnpool1d, (2), x1, x1.mul(0).to(torch::kLong));
  TWIN(LPPool1d, (2, 2), x1);
  TWIN(ReflectionPad1d, (1), x1);
  TWIN(ReplicationPad1d, (1), x1);
  TWIN(ZeroPad1d, (1), x1);
  TWIN(ConstantPad1d, (1, 0.5), x1);
  TWIN(Conv2d, (4, 3, 2), x2);
  TWIN(ConvTranspose2d, (4, 3, 2), x2);
  TWIN(BatchNorm2d, (4), x2);
  TWIN(InstanceNorm2d, (4), x2);
  TWIN(AvgPool2d, (2), x2);
  TWIN(MaxPool2d, (2), x2);
  TWIN(AdaptiveMaxPool2d, (2), x2);
  TWIN(AdaptiveAvgPool2d, (2), x2);
  TWIN(MaxUnpool2d, (2), x2, x2.mul(0).to(torch::kLong));
  TWIN(LPPool2d, (2, 2), x2);
  TWIN(ReflectionPad2d, (1), x2);
  TWIN(ReplicationPad2d, (1), x2);
  TWIN(ZeroPad2d, (1), x2);
  TWIN(ConstantPad2d, (1, 0.5), x2);
  TWIN(Conv3d, (4, 3, 2), x3);
  TWIN(ConvTranspose3d, (4, 3, 2), x3);
  TWIN(BatchNorm3d, (4), x3);
  TWIN(InstanceNorm3d, (4), x3);
  TWIN(AvgPool3d, (2), x3);
  TWIN(MaxPool3d, (2), x3);
  TWIN(AdaptiveMaxPool3d, (2), x3);
  TWIN(AdaptiveAvgPool3d, (2), x3);
  TWIN(MaxUnpool3d, (2), x3, x3.mul(0).to(torch::kLong));
  TWIN(LPPool3d, (2, 2), x3);
  TWIN(ReflectionPad3d, (1), x3);
  TWIN(ReplicationPad3d, (1), x3);
  TWIN(ZeroPad3d, (1), x3);
  TWIN(ConstantPad3d, (1, 0.5), x3);
  TWIN(FractionalMaxPool2d, (torch::nn::FractionalMaxPool2dOptions(2).output_size(2)), x2);
  TWIN(FractionalMaxPool3d, (torch::nn::FractionalMaxPool3dOptions(2).output_size(2)), x3);
  TWIN(Fold, (torch::nn::FoldOptions({3, 4}, 2)), x1);
  TWIN(Unfold, (2), x2);
  TWIN(PixelShuffle, (2), x2);
  TWIN(PixelUnshuffle, (2), x2);
  TWIN(Upsample, (torch::nn::UpsampleOptions().size(Sizes{3})), x1);
  TWIN(LayerNorm, (Sizes{4}), x0);
  TWIN(GroupNorm, (2, 4), x2);
  TWIN(LocalResponseNorm, (2), x2);
  TWIN(CrossMapLRN2d, (3), x2);
  TWIN(Embedding, (5, 3), ids);
  TWIN(EmbeddingBag, (5, 3), ids.unsqueeze(0));
  TWIN(RNN, (6, 3), x1);
  TWIN(RNNCell, (4, 3), x0);
  TWIN(LSTM, (6, 3), x1);
  TWIN(LSTMCell, (4, 3), x0);
  TWIN(GRU, (6, 3), x1);
  TWIN(GRUCell, (4, 3), x0);
  TWIN(MultiheadAttention, (6, 2), x1, x1, x1);
  TWIN(Transformer, (torch::nn::TransformerOptions(6, 2, 1, 1).dim_feedforward(4)), x1, x1);
  TWIN(TransformerEncoderLayer, (6, 2), x1);
  TWIN(TransformerDecoderLayer, (6, 2), x1, x1);
  TWIN(TransformerEncoder, (thaw::nn::TransformerEncoderLayer(6, 2), 2), x1);
  TWIN(TransformerDecoder, (thaw::nn::TransformerDecoderLayer(6, 2), 2), x1, x1);
  TWIN(CosineSimilarity, (), x0, 1 - x0);
  TWIN(PairwiseDistance, (), x0, 1 - x0);
  TWIN(L1Loss, (), x0, 1 - x0);
  TWIN(KLDivLoss, (), x0, 1 - x0);
  TWIN(MSELoss, (), x0, 1 - x0);
  TWIN(BCELoss, (), x0, 1 - x0);
  TWIN(HingeEmbeddingLoss, (), x0, 1 - x0);
  TWIN(SmoothL1Loss, (), x0, 1 - x0);
  TWIN(HuberLoss, (), x0, 1 - x0);
  TWIN(SoftMarginLoss, (), x0, 1 - x0);
  TWIN(MultiLabelSoftMarginLoss, (), x0, 1 - x0);
  TWIN(PoissonNLLLoss, (), x0, 1 - x0);
  TWIN(BCEWithLogitsLoss, (), x0, 1 - x0);
  TWIN(MultiMarginLoss, (), x0, ids);
  TWIN(NLLLoss, (), x0, ids);
  TWIN(CrossEntropyLoss, (), x0, ids);
  TWIN(MultiLabelMarginLoss, (), x0, x0.to(torch::kLong));
  TWIN(CosineEmbeddingLoss, (), x0, 1 - x0, torch::ones({2}));
  TWIN(TripletMarginLoss, (), x0, 1 - x0, -x0);
  TWIN(TripletMarginWithDistanceLoss, (), x0, 1 - x0, -x0);
  TWIN(MarginRankingLoss, (), x0, 1 - x0, -x0);
  TWIN(CTCLoss, (), x1.transpose(0, 1), ids.view({2, 1}), ids + 2, ids * 0 + 1);
}

TEST_CASE("one namespace alias converts a model's containers and helpers") {
  namespace nn = thaw::nn;
  nn::Sequential chain(
      {{"embed", nn::Embedding::from_pretrained(torch::eye(3))}, {"fc", nn::Linear(3, 2)}});
  nn::init::ones_(chain->at<nn::LinearImpl>(1).weight);
  nn::init::zeros_(chain[1]->as<torch::nn::Linear>()->bias);
  const nn::ModuleList list(chain);
  CHECK(list->named_parameters().keys() ==
        std::vector<std::string>{"0.embed.weight", "0.fc.weight", "0.fc.bias"});
  CHECK(chain->name() == torch::nn::Sequential()->name());
  const auto handle = thaw::on_output(list, "0, 0.fc",
                                      [](const thaw::Call&, const at::Tensor& y) { return y * 2; });
  const auto ids = torch::tensor({1});
  CHECK_SAME(nn::functional::relu(chain->forward(ids)), torch::full({1, 2}, 4));
  CHECK_SAME(list->clone()->children()[0]->as<nn::Sequential>()->forward(ids), torch::ones({1, 2}));
}

TEST_CASE("the layers of a transformer stack are hookable, also in a clone") {
  const auto stack =
      thaw::nn::TransformerEncoder(
          torch::nn::TransformerEncoderOptions(torch::nn::TransformerEncoderLayerOptions(6, 2), 3))
          ->clone();
  std::string order;
  const auto handle = thaw::on_input(
      stack, "layers.*",
      [&](const thaw::Call& call, const at::Tensor&) { order += call.name().back(); });
  stack->as<thaw::nn::TransformerEncoder>()->forward(torch::rand({2, 1, 6}));
  CHECK(order == "012");
}
