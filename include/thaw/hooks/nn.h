// thaw::nn: a hookable twin of every torch::nn module that has a forward, and the rest of
// torch::nn as it is. `namespace nn = thaw::nn;` converts a model.
//
// A twin derives from the stock module, so its parameter names, printing and saved files are the
// same. nn::LinearImpl names the twin's class, so casts to it keep the hooks.
#pragma once

#include <torch/nn.h>

#include <thaw/hooks/hookable.h>
#include <thaw/hooks/nn_special.h>

namespace thaw::nn {

using namespace torch::nn;

#define THAW_TWIN(Name)                               \
  using Name##Impl = Hookable<torch::nn::Name##Impl>; \
  THAW_HOLDER(Name, Name##Impl)

// Linear layers
THAW_TWIN(Identity);
THAW_TWIN(Linear);
THAW_TWIN(Bilinear);
THAW_TWIN(Flatten);
THAW_TWIN(Unflatten);
THAW_TWIN(Functional);
THAW_TWIN(AdaptiveLogSoftmaxWithLoss);

// Convolution and resampling
THAW_TWIN(Conv1d);
THAW_TWIN(Conv2d);
THAW_TWIN(Conv3d);
THAW_TWIN(ConvTranspose1d);
THAW_TWIN(ConvTranspose2d);
THAW_TWIN(ConvTranspose3d);
THAW_TWIN(Fold);
THAW_TWIN(Unfold);
THAW_TWIN(PixelShuffle);
THAW_TWIN(PixelUnshuffle);
THAW_TWIN(Upsample);

// Activations
THAW_TWIN(ELU);
THAW_TWIN(SELU);
THAW_TWIN(Hardshrink);
THAW_TWIN(Hardtanh);
THAW_TWIN(LeakyReLU);
THAW_TWIN(LogSigmoid);
THAW_TWIN(Softmax);
THAW_TWIN(Softmin);
THAW_TWIN(LogSoftmax);
THAW_TWIN(Softmax2d);
THAW_TWIN(PReLU);
THAW_TWIN(ReLU);
THAW_TWIN(ReLU6);
THAW_TWIN(RReLU);
THAW_TWIN(CELU);
THAW_TWIN(GLU);
THAW_TWIN(GELU);
THAW_TWIN(SiLU);
THAW_TWIN(Mish);
THAW_TWIN(Sigmoid);
THAW_TWIN(Softplus);
THAW_TWIN(Softshrink);
THAW_TWIN(Softsign);
THAW_TWIN(Tanh);
THAW_TWIN(Tanhshrink);
THAW_TWIN(Threshold);

// Normalisation
THAW_TWIN(BatchNorm1d);
THAW_TWIN(BatchNorm2d);
THAW_TWIN(BatchNorm3d);
THAW_TWIN(InstanceNorm1d);
THAW_TWIN(InstanceNorm2d);
THAW_TWIN(InstanceNorm3d);
THAW_TWIN(LayerNorm);
THAW_TWIN(GroupNorm);
THAW_TWIN(LocalResponseNorm);
THAW_TWIN(CrossMapLRN2d);

// Pooling
THAW_TWIN(AvgPool1d);
THAW_TWIN(AvgPool2d);
THAW_TWIN(AvgPool3d);
THAW_TWIN(MaxPool1d);
THAW_TWIN(MaxPool2d);
THAW_TWIN(MaxPool3d);
THAW_TWIN(AdaptiveMaxPool1d);
THAW_TWIN(AdaptiveMaxPool2d);
THAW_TWIN(AdaptiveMaxPool3d);
THAW_TWIN(AdaptiveAvgPool1d);
THAW_TWIN(AdaptiveAvgPool2d);
THAW_TWIN(AdaptiveAvgPool3d);
THAW_TWIN(MaxUnpool1d);
THAW_TWIN(MaxUnpool2d);
THAW_TWIN(MaxUnpool3d);
THAW_TWIN(FractionalMaxPool2d);
THAW_TWIN(FractionalMaxPool3d);
THAW_TWIN(LPPool1d);
THAW_TWIN(LPPool2d);
THAW_TWIN(LPPool3d);

// Padding
THAW_TWIN(ReflectionPad1d);
THAW_TWIN(ReflectionPad2d);
THAW_TWIN(ReflectionPad3d);
THAW_TWIN(ReplicationPad1d);
THAW_TWIN(ReplicationPad2d);
THAW_TWIN(ReplicationPad3d);
THAW_TWIN(ZeroPad1d);
THAW_TWIN(ZeroPad2d);
THAW_TWIN(ZeroPad3d);
THAW_TWIN(ConstantPad1d);
THAW_TWIN(ConstantPad2d);
THAW_TWIN(ConstantPad3d);

// Dropout
THAW_TWIN(Dropout);
THAW_TWIN(Dropout2d);
THAW_TWIN(Dropout3d);
THAW_TWIN(AlphaDropout);
THAW_TWIN(FeatureAlphaDropout);

// Sequences
THAW_TWIN(RNN);
THAW_TWIN(LSTM);
THAW_TWIN(GRU);
THAW_TWIN(RNNCell);
THAW_TWIN(LSTMCell);
THAW_TWIN(GRUCell);
THAW_TWIN(MultiheadAttention);
THAW_TWIN(Transformer);

// Distances and losses
THAW_TWIN(CosineSimilarity);
THAW_TWIN(PairwiseDistance);
THAW_TWIN(L1Loss);
THAW_TWIN(KLDivLoss);
THAW_TWIN(MSELoss);
THAW_TWIN(BCELoss);
THAW_TWIN(HingeEmbeddingLoss);
THAW_TWIN(MultiMarginLoss);
THAW_TWIN(CosineEmbeddingLoss);
THAW_TWIN(SmoothL1Loss);
THAW_TWIN(HuberLoss);
THAW_TWIN(MultiLabelMarginLoss);
THAW_TWIN(SoftMarginLoss);
THAW_TWIN(MultiLabelSoftMarginLoss);
THAW_TWIN(TripletMarginLoss);
THAW_TWIN(TripletMarginWithDistanceLoss);
THAW_TWIN(CTCLoss);
THAW_TWIN(PoissonNLLLoss);
THAW_TWIN(MarginRankingLoss);
THAW_TWIN(NLLLoss);
THAW_TWIN(CrossEntropyLoss);
THAW_TWIN(BCEWithLogitsLoss);

#undef THAW_TWIN

}  // namespace thaw::nn
