// The cache on models that are not a plain chain of batch-first stages.
#include <thaw/inspect/nan_guard.h>
#include <thaw/softmax/softmax.h>

#include "freeze/cache_support.h"

namespace cache_flow_tests {

TEST_CASE("a shared tensor that is as long as the batch is not cut into rows") {
  torch::manual_seed(0);
  const bool is_mask = GENERATE(true, false);
  Pair model([&](const Tensor& x, const Tensor& shared) {
    return is_mask ? (x.matmul(x.mT()) + shared).softmax(-1).matmul(x) : (x + shared).tanh();
  });
  const Tensor shared = is_mask ? torch::full({6, 6}, -INFINITY).triu(1) : torch::randn({6, 8});
  const Tensor data = torch::randn({examples, 6, 8});
  const auto frozen = thaw::freeze(model, "lower, upper");
  FrozenCache cache(model, "lower, upper");
  const auto forward = [&](const Tensor& ids) { return model.chain(data.index({ids}), shared); };
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE("sequence-first layers are cached, through run and through compute") {
  torch::manual_seed(0);
  const int64_t length = GENERATE(batch_size, 5);
  nn::TransformerEncoder encoder(nn::TransformerEncoderOptions(
      nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(6), 2));
  const auto frozen = thaw::freeze(encoder);
  const Tensor data = torch::randn({length, examples, 8});
  const Tensor causal = torch::full({length, length}, -INFINITY).triu(1);
  const Tensor padding = torch::arange(length) > torch::randint(length, {examples, 1});
  const auto inputs = [&](const Tensor& ids) {
    return Tensors{data.index_select(1, ids), causal, padding.index({ids})};
  };
  const auto lower = [&](const Tensors& in) { return encoder->forward(in[0], in[1], in[2]); };
  const auto plain = [&](const Tensor& ids) { return lower(inputs(ids)); };

  FrozenCache layers(encoder, "layers.*");
  CHECK(check_epochs(layers, plain) == examples);
  FrozenCache whole(encoder, "");
  const auto computed = [&](const Tensor& ids) { return whole.compute(ids, inputs(ids), lower); };
  CHECK(check_epochs(whole, computed, plain) == examples);
}

TEST_CASE("padded rows hit at any length below a stock layer that masks them") {
  torch::manual_seed(0);
  nn::TransformerEncoder encoder(nn::TransformerEncoderOptions(
      nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(6).dropout(0), 2));
  const auto frozen = thaw::freeze(encoder, "layers.0");
  const thaw::NanGuard guard(encoder);
  FrozenCache cache(encoder, "layers.*");
  const Tensor data = torch::randn({examples + 1, examples, 8});
  const auto mask_of = [](const Tensor& ids) {
    return torch::arange(ids.max().item<int64_t>() + 1) <= ids.unsqueeze(1);
  };
  const auto plain = [&](const Tensor& ids) {
    const Tensor mask = mask_of(ids);
    return encoder->forward(data.index_select(1, ids).narrow(0, 0, mask.size(1)), {}, ~mask)[0];
  };
  const auto cached = [&](const Tensor& ids) {
    return cache.run({ids, mask_of(ids)}, [&] { return plain(ids); });
  };
  CHECK(check_epochs(cache, cached, plain) == examples);
}

TEST_CASE("a U-Net's skip connections are kept") {
  torch::manual_seed(0);
  torch::nn::Module net;
  const auto conv = [&](const char* name, int64_t in, int64_t out) {
    return net.register_module(name, nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)));
  };
  const auto down1 = conv("down1", 1, 6), down2 = conv("down2", 6, 6), down3 = conv("down3", 6, 6);
  const auto up = conv("up", 12, 1);
  const Tensor images = torch::randn({examples, 1, 6, 6});
  const auto frozen = thaw::freeze(net, "down*");
  FrozenCache cache(net, "down*");
  const auto forward = [&](const Tensor& ids) {
    const Tensor fine = down1->forward(images.index({ids})).relu_();
    const Tensor coarse = down3->forward(down2->forward(torch::max_pool2d(fine, 2)));
    return up->forward(torch::cat({fine, torch::upsample_nearest2d(coarse, {6, 6})}, 1));
  };
  CHECK(check_epochs(cache, forward) == examples);
}

TEST_CASE_METHOD(Fixture, "what is read below the cut is kept, and nothing else") {
  CHECK(check_epochs(cache, forward) == examples);
  const int64_t chain_bytes = cache.stats().bytes;
  SECTION("a residual in the parent") {
    forward = [&](const Tensor& ids) {
      Tensor x = data.index({ids});
      x = std::get<0>(model.lower(x, Tensor())) + x;
      return std::get<0>(model.upper(x, Tensor())) + x;
    };
  }
  SECTION("a sum over second outputs") {
    forward = [&](const Tensor& ids) {
      const auto [hidden, first] = model.lower(data.index({ids}), Tensor());
      return first + std::get<1>(model.upper(hidden, Tensor()));
    };
  }
  SECTION("an output that is read only after run has returned") {
    forward = [&](const Tensor& ids) {
      Tensor hidden = std::get<0>(model.lower(data.index({ids}), Tensor()));
      model.upper(hidden, Tensor());
      return hidden;
    };
  }
  SECTION("one of thaw's own kernels") {
    forward = [&](const Tensor& ids) {
      const Tensor hidden = std::get<0>(model.lower(data.index({ids}), Tensor()));
      return thaw::softmax(hidden) + std::get<0>(model.upper(hidden, Tensor())) + hidden.data();
    };
  }
  CHECK(check_epochs(cache, forward) == examples);
  CHECK(cache.stats().bytes > chain_bytes);
  const int calls = model.lower->calls + model.upper->calls;
  const Tensor ids = torch::arange(batch_size);
  cache.run(ids, [&] { return forward(ids); });
  CHECK(model.lower->calls + model.upper->calls == calls);
}

TEST_CASE_METHOD(Fixture, "compute returns several tensors") {
  const auto lower = [&](const Tensors& in) { return model.lower(in[0], Tensor()); };
  FrozenCache one(model, "lower");
  const auto sum = [](const auto& both) { return std::get<0>(both).sum(-1) + std::get<1>(both); };
  CHECK(check_epochs(
            one,
            [&](const Tensor& ids) { return sum(one.compute(ids, {data.index({ids})}, lower)); },
            [&](const Tensor& ids) { return sum(lower({data.index({ids})})); }) == examples);
}

}  // namespace cache_flow_tests
