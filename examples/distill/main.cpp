// Distils a wide classifier into a narrow one that never sees a label. The student learns from the
// teacher's softened outputs and, through a probe on each, from its last hidden state.
#include <iomanip>
#include <iostream>
#include <numbers>

#include <torch/torch.h>

#include <thaw/hooks/nn.h>
#include <thaw/probe/probe.h>
#include <thaw/softmax/head.h>
#include <thaw/train/adamw.h>

namespace {

constexpr int64_t classes = 5;
constexpr int64_t steps = 600;

/// Points on the arms of a spiral, labelled by arm.
std::pair<torch::Tensor, torch::Tensor> spiral(int64_t count) {
  const auto labels = torch::randint(classes, {count}, torch::kLong);
  const auto radius = 0.2 + 2 * torch::rand(count);
  const auto angle =
      labels * (2 * std::numbers::pi / classes) + 2 * radius + 0.15 * torch::randn(count);
  return {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), labels};
}

struct ClassifierImpl : torch::nn::Module {
  explicit ClassifierImpl(int64_t width)
      : first(register_module("first", thaw::nn::Linear(2, width))),
        second(register_module("second", thaw::nn::Linear(width, width))),
        head(register_module("head", thaw::SoftmaxHead(width, classes))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    return head->logits(second(first(x).relu()).tanh());
  }

  thaw::nn::Linear first, second;
  thaw::SoftmaxHead head;
};
THAW_MODULE(Classifier);

void descend(torch::optim::Optimizer& optimizer, const torch::Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
}

void train(Classifier& teacher) {
  thaw::AdamW optimizer(teacher->parameters(), {.lr = 3e-3});
  for (int64_t step = 0; step < steps; ++step) {
    const auto [x, labels] = spiral(128);
    descend(optimizer, thaw::cross_entropy(teacher(x), labels));
  }
}

void distill(Classifier& teacher, Classifier& student) {
  // The two hidden states differ in width, so a projection is trained along with the student.
  torch::nn::Linear project(student->second->options.out_features(),
                            teacher->second->options.out_features());
  thaw::AdamW optimizer(torch::nn::ModuleList(student, project)->parameters(), {.lr = 2e-2});
  const auto teacher_probe = thaw::probe(teacher, "second");
  const auto student_probe = thaw::probe(student, "second");

  for (int64_t step = 0; step < steps; ++step) {
    const auto x = spiral(128).first;
    const auto teacher_logits = [&] {
      const torch::NoGradGuard no_grad;
      return teacher(x);
    }();
    const double temperature =
        thaw::annealed_temperature(step, {.start = 4, .end = 1, .steps = steps});
    const auto output_loss =
        thaw::distillation_loss(student(x), teacher_logits, {.temperature = temperature});
    const auto hidden_loss =
        torch::mse_loss(project(student_probe["second"]), teacher_probe["second"]);
    descend(optimizer, output_loss + 0.5 * hidden_loss);
  }
}

double accuracy(Classifier& model) {
  const torch::NoGradGuard no_grad;
  const auto [x, labels] = spiral(5000);
  return (model(x).argmax(1) == labels).mean(torch::kDouble).item<double>();
}

}  // namespace

int main() {
  torch::manual_seed(0);
  Classifier teacher(128), student(16);
  train(teacher);
  distill(teacher, student);
  std::cout << std::fixed << std::setprecision(3) << "teacher accuracy " << accuracy(teacher)
            << "\nstudent accuracy " << accuracy(student) << '\n';
}
